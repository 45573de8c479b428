package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Script is an argument that a shell will read as code.
type Script string

// scriptAttribute leaves a shell its own ${attr:-default} and ${attr:1}.
var scriptAttribute = regexp.MustCompile(`\$?\$\{attr:([A-Za-z_][^}]*)\}`)

// Attributes lists the names that it uses.
func (s Script) Attributes() (names []string) {
	for _, match := range scriptAttribute.FindAllStringSubmatch(string(s), -1) {
		if !strings.HasPrefix(match[0], "$$") {
			names = append(names, match[1])
		}
	}
	return names
}

// WithVariables puts a variable in the place of each attribute, so that the shell does not read
// a value as code. It returns the NAME=VALUE pairs that the shell needs. In the language of sh, a value is
// also never split or taken for a glob, whether or not it stands in double quotes.
func (s Script) WithVariables(attributes Attributes, isBourne bool) (code string, variables []string, err error) {
	for _, name := range s.Attributes() {
		value, err := attributes.Value(name)
		if err != nil {
			return "", nil, fmt.Errorf("the script was not run, because %w", err)
		}
		if pair := AttributeVariable(name) + "=" + value; !slices.Contains(variables, pair) {
			variables = append(variables, pair)
		}
	}
	return scriptAttribute.ReplaceAllStringFunc(string(s), func(whole string) string {
		if strings.HasPrefix(whole, "$$") {
			return whole[1:]
		}
		variable := AttributeVariable(scriptAttribute.FindStringSubmatch(whole)[1])
		if isBourne {
			return "${" + variable + `+"$` + variable + `"}`
		}
		return "${" + variable + "}"
	}), variables, nil
}

const (
	// commandStart matches what comes before a program's name: an operator or a keyword, wrappers with their options, and a folder.
	commandStart = `(?m)(?:^|[;&|({` + "`" + `]|\b(?:if|then|else|do|while|until)\s)\s*` +
		`(?:(?:sudo|exec|env|nohup|timeout|nice|command)(?:\s+(?:-u\s+\w+|-\S+|\w+=\S*|\d\w*))*\s+)*(?:[\w./]*/)?`
	shells       = `(?:ba|da|z|k)?sh`
	doubleQuoted = `"(?:\\[\s\S]|[^"\\])*"?`
)

// These see only the usual ways to write each thing: a shell's grammar is more than they can know.
var (
	// quotedText matches what a shell takes as one piece: an escaped character, a comment, or a string in either quotes.
	quotedText = lazily(`(?s)\\.|(?:^|\s)#[^\n]*|"(?:\\.|[^"\\])*"|(?:\s-\w*c\s+)?'[^']*'`)
	// hereDocument matches the line that starts one: the command, the quote if any, and the word that ends it.
	hereDocument = lazily(`(?m)^(.*[^<])<<-?\s*(['"\\]?)(\w+).*\n`)
	shellCommand = lazily(commandStart + `(?:ssh|` + shells + `)\s`)
	comment      = lazily(`(?m)^\s*#.*`)
	// readAgain matches text that is filled in and then read as code.
	readAgain = lazily(commandStart + `(?:(?:eval|ssh)\s(?:` + doubleQuoted + `|'[^']*'?|\\[\s\S]|[^\n;&|])*|` +
		`(?:` + shells + `(?:\s+(?:-[a-z]*o\s+\w+|-\S+))*?|(?:su|runuser|flock|sg)\s[^\n;&|]*?)\s-[a-zA-Z]*c\s+(?:` + doubleQuoted + `|[^\s'])+)`)
	// bash evaluates the subscript in a value such as a[$(…)] wherever it expects a number.
	arithmetic = lazily(`\(\(|\[\[|\$\[|\w\[|\$\{\w+:[^-=+?]|\b(?:let|declare|typeset|local)\s`)
	subscript  = lazily("(?s)\\[.*(?:\\$|`)")
)

// PlainValue means the same to a shell, quoted or not.
var PlainValue = regexp.MustCompile(`^[\w.:/@+=-]*$`)

// lazily spares the memory of a daemon whose scripts name no attribute.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// hereDocuments calls visit with the text of each, and the line that it is for.
func (s Script) hereDocuments(visit func(command, body Script, isQuoted bool)) {
	for rest := string(s); ; {
		at := hereDocument().FindStringSubmatchIndex(rest)
		if at == nil {
			return
		}
		command, isQuoted, word := rest[at[2]:at[3]], at[5] > at[4], rest[at[6]:at[7]]
		rest = rest[at[1]:]
		length := 0
		for line := range strings.Lines(rest) {
			if strings.TrimSpace(line) == word {
				break
			}
			length += len(line)
		}
		visit(Script(command), Script(rest[:length]), isQuoted)
		rest = rest[length:]
	}
}

func (s Script) runsShell() bool { return shellCommand().MatchString(string(s) + " ") }

// Unreachable lists the attributes in single quotes or a quoted here-document, where no shell
// reads a variable, unless that is another shell's script.
func (s Script) Unreachable() (names []string) {
	for _, piece := range quotedText().FindAllString(string(s), -1) {
		if strings.HasPrefix(piece, "'") {
			names = append(names, Script(piece).Attributes()...)
		}
	}
	s.hereDocuments(func(command, body Script, isQuoted bool) {
		if isQuoted && !command.runsShell() {
			names = append(names, body.Attributes()...)
		}
	})
	return names
}

// CheckValues refuses one that the script itself would run as code.
func (s Script) CheckValues(attributes Attributes) error {
	var again []string
	for _, code := range readAgain().FindAllString(comment().ReplaceAllString(string(s), ""), -1) {
		again = append(again, Script(code).Attributes()...)
	}
	s.hereDocuments(func(command, body Script, isQuoted bool) {
		if command.runsShell() && !isQuoted {
			again = append(again, body.Attributes()...)
		}
	})
	for _, name := range again {
		if !PlainValue.MatchString(attributes[name]) {
			return fmt.Errorf("${attr:%s}: the script hands it to eval, ssh or another shell, which would read its value as code: pass it as an argument", name)
		}
	}
	if arithmetic().MatchString(scriptAttribute.ReplaceAllString(string(s), "0")) {
		for _, name := range s.Attributes() {
			if subscript().MatchString(attributes[name]) {
				return fmt.Errorf("${attr:%s}: the script has arithmetic, in which a shell would run a part of this value", name)
			}
		}
	}
	return nil
}
