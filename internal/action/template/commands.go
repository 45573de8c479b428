package template

import "strings"

// shellWord is one argument, with its quotes.
const shellWord = `(?:` + doubleQuoted + `|'[^']*'?|\\[\s\S]|[^\s;&|()<>"'\\` + "`" + `])+`

var (
	// commandMayStart matches in quotes too, since those may hold a $(…) or another shell's script.
	commandMayStart = lazily(`^|[\n;&|(` + "`" + `]|\s-\w*c\s+['"]`)
	nextWord        = lazily(`^(?:[ \t]|\\\n)*(` + shellWord + `)`)
)

// commands returns the words of each simple command, and of some text that only looks like one.
func (s Script) commands() (all [][]string) {
	text, unquote := comment().ReplaceAllString(string(s), ""), strings.NewReplacer(`"`, "", `'`, "")
	for _, start := range commandMayStart().FindAllStringIndex(text, -1) {
		var words []string
		for rest := text[start[1]:]; ; {
			word := nextWord().FindStringSubmatch(rest)
			if word == nil || strings.HasPrefix(word[1], "#") {
				break
			}
			words, rest = append(words, unquote.Replace(word[1])), rest[len(word[0]):]
		}
		all = append(all, words)
	}
	return all
}

// CheckCode is the function of that name for each command of the script, with its here-document.
func (s Script) CheckCode() (err error) {
	check := func(script, input Script) {
		for _, command := range script.commands() {
			if err == nil {
				err = CheckCode(command, string(input))
			}
		}
	}
	if len(s.Attributes()) > 0 {
		check(s, "")
		s.hereDocuments(func(command, body Script, _ bool) { check(command, body) })
	}
	return err
}
