package strictyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

// Limits on a document, counted with its aliases expanded.
const (
	maxNodes = 100_000
	maxText  = 4 << 20
	maxDepth = 32
)

// Parse reads a file's only document, and makes it the file that later problems
// are in. It returns nil if the file is empty or cannot be read as YAML.
func (d *Decoder) Parse(file string, data []byte) *yaml.Node {
	// The parser reads UTF-16 too, but lines are also looked at here.
	data = UTF8(data)
	d.file, d.bangs = file, findBangs(data)
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			return root
		} else if err != nil {
			line, cause := explain(data, err)
			d.Report(Position{file, line}, cause)
			return nil
		}
		switch content := document.Content[0]; {
		case isNull(content):
		case root != nil:
			d.Reject(&document, "a second YAML document starts here: remove the `---`, or move the rest to a file in conf.d")
			return root
		case !d.withinLimits(content, 0):
			return nil
		default:
			root = content
		}
	}
}

// UTF8 converts a file that starts with a byte-order mark.
func UTF8(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data
}

type lineAndColumn struct{ line, column int }

// findBangs finds each "!". At the start of a value, as in `! grep busy`, the
// parser drops it without a trace, which would turn the command round.
func findBangs(data []byte) map[lineAndColumn]bool {
	bangs, at := map[lineAndColumn]bool{}, lineAndColumn{1, 1}
	for _, r := range strings.ReplaceAll(string(data), "\r\n", "\n") {
		if r == '!' {
			bangs[at] = true
		}
		if at.column++; strings.ContainsRune("\n\r\u0085\u2028\u2029", r) {
			at = lineAndColumn{at.line + 1, 1}
		}
	}
	return bangs
}

func (d *Decoder) withinLimits(node *yaml.Node, depth int) bool {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle == 0 && d.bangs[lineAndColumn{node.Line, node.Column}] {
		node.Tag = "!"
	}
	d.nodes++
	d.text += len(node.Value)
	switch {
	case depth > maxDepth:
		d.Reject(node, "nested more than %d levels deep, or an alias refers to itself", maxDepth)
		return false
	case d.nodes > maxNodes || d.text > maxText:
		d.Reject(node, "too large with its aliases expanded: the limit is %d values and %d MiB", maxNodes, maxText>>20)
		return false
	}
	for _, child := range node.Content {
		if !d.withinLimits(Resolve(child), depth+1) {
			return false
		}
	}
	return true
}

var (
	parserLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// The parser's words for these slips do not name them.
	slips = []struct {
		pattern *regexp.Regexp
		cause   string
	}{
		{regexp.MustCompile("^\\s*(```|~~~)"), "a Markdown code fence was pasted with the config: remove this line and the closing one"},
		{regexp.MustCompile(`^ *\t\s*[^\s#]`), "this line is indented with a tab: YAML allows only spaces"},
		{regexp.MustCompile(`^[ -]*(\w+:)?\x{00A0}`), "this line has a non-breaking space, as web pages paste them: retype its spaces"},
	}
	noContent    = regexp.MustCompile(`^\s*(#|$)`)
	bareVariable = regexp.MustCompile(`[{\[][^"']*\$\{`)
	quoted       = regexp.MustCompile(`"[^"]*"|'[^']*'`)
	// YAML reads a leading * as an alias, and a leading ! as a tag that swallows the ] after it.
	bareGlob     = regexp.MustCompile(`^[^#]*([\[,]\s*|[:-]\s+)(\*[\w-]*[^\w\s,\]}-]|\*\s*([,\]}]|$)|![^\s,]*\])`)
	unknownAlias = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// explain turns a syntax error into a line and a cause.
func explain(data []byte, err error) (line int, cause string) {
	cause = err.Error()
	if match := parserLine.FindStringSubmatch(cause); match != nil {
		line, _ = strconv.Atoi(match[1])
		cause = cause[len(match[0]):]
	}
	lines := strings.Split(string(data), "\n")
	// The parser names the line where it lost its way. A slip is there or later, or
	// ends what came before, which comments and blank lines may set far apart.
	from := min(max(line-2, 0), len(lines))
	for from > 0 && from < len(lines) && noContent.MatchString(lines[from]) {
		from--
	}
	for _, slip := range slips {
		for i := from; i < len(lines); i++ {
			if slip.pattern.MatchString(lines[i]) {
				return i + 1, slip.cause
			}
		}
	}
	for i := max(line-1, 0); i < min(line+1, len(lines)); i++ {
		if bareVariable.MatchString(lines[i]) {
			return i + 1, "inside {…} or […], a value with ${…} needs quotes"
		}
		if bareGlob.MatchString(quoted.ReplaceAllString(lines[i], `""`)) {
			return i + 1, "a value that starts with * or ! needs quotes, as in '*.log'"
		}
	}
	if alias := unknownAlias.FindStringSubmatch(cause); alias != nil {
		at := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "*"+alias[1]) })
		return at + 1, fmt.Sprintf("no anchor is named &%s: if *%[1]s is a glob, put it in quotes", alias[1])
	}
	if strings.Contains(cause, "UTF-8") {
		return 0, "not valid YAML: " + cause + ": save the file as UTF-8"
	}
	return max(line, 1), fmt.Sprintf("not valid YAML: %s", cause)
}

// Resolve returns the node that an alias stands for, or else the node itself.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
