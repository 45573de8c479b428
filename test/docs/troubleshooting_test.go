package docs

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Each entry's heading is a part of one string in the source, with … for what varies.
func TestEveryMessageInTroubleshootingIsTheProducts(t *testing.T) {
	messages := productMessages(t)
	headings := regexp.MustCompile(`(?m)^### (.*)$`).FindAllStringSubmatch(page(t, "troubleshooting.md"), -1)
	if len(headings) == 0 {
		t.Fatal("troubleshooting.md has no entries")
	}
	for _, heading := range headings {
		quoted := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(strings.Trim(heading[1], "… ")), "…", ".+"))
		if !slices.ContainsFunc(messages, quoted.MatchString) {
			t.Errorf("troubleshooting.md has %q, and the product says no such thing", heading[1])
		}
	}
}

// productMessages has each string in the source. A format that wraps an error such as
// ErrInUse is also there with that error's words in place of its %w.
func productMessages(t *testing.T) (messages []string) {
	for _, files := range product(t) {
		for literal := range nodes[*ast.BasicLit](files...) {
			// Text of several lines is help, which may quote a message that has gone.
			if literal.Kind == token.STRING && !strings.Contains(literal.Value, "\n") {
				messages = append(messages, files.textsOf(literal)...)
			}
		}
		errorTexts := map[string]string{}
		for spec := range nodes[*ast.ValueSpec](files...) {
			for i, value := range spec.Values {
				if texts := files.firstArgumentOf(value, "errors.New"); len(texts) > 0 {
					errorTexts[spec.Names[i].Name] = texts[0]
				}
			}
		}
		for call := range nodes[*ast.CallExpr](files...) {
			for _, format := range files.firstArgumentOf(call, "fmt.Errorf") {
				for _, argument := range call.Args {
					if text := errorTexts[types.ExprString(argument)]; text != "" {
						messages = append(messages, strings.Replace(format, "%w", text, 1))
					}
				}
			}
		}
	}
	return messages
}
