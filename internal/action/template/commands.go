package template

import "strings"

// shellWord is one argument, with its quotes.
const shellWord = `(?:` + doubleQuoted + `|'[^']*'?|\\[\s\S]|[^\s;&|()<>"'\\` + "`" + `])+`

var (
	// commandMayStart matches in quotes too, since those may hold a $(…) or another shell's script.
	commandMayStart = lazily(`^|[\n;&|(` + "`" + `]|\s-\w*c\s+['"]`)
	// nextWord also takes a redirection, whose operator is the first group.
	nextWord = lazily(`^(?:[ \t]|\\\n)*(?:(\d*(?:<<<|>>?|<)&?)[ \t]*)?(` + shellWord + `)`)
)

type simpleCommand struct {
	words      []string
	hereString string
}

// commands returns each simple command, and some text that only looks like one.
func (s Script) commands() (all []simpleCommand) {
	text, unquote := comment().ReplaceAllString(string(s), ""), strings.NewReplacer(`"`, "", `'`, "")
	for _, start := range commandMayStart().FindAllStringIndex(text, -1) {
		var command simpleCommand
		for rest := text[start[1]:]; ; {
			word := nextWord().FindStringSubmatch(rest)
			if word == nil || strings.HasPrefix(word[2], "#") {
				break
			}
			switch rest = rest[len(word[0]):]; word[1] {
			case "":
				command.words = append(command.words, unquote.Replace(word[2]))
			case "<<<":
				command.hereString = unquote.Replace(word[2])
			}
		}
		all = append(all, command)
	}
	return all
}

// CheckCode is the function of that name for each command of the script, with its here-document.
func (s Script) CheckCode() (err error) {
	check := func(script, input Script) {
		for _, command := range script.commands() {
			if err == nil {
				err = CheckCode(command.words, string(input)+command.hereString)
			}
		}
	}
	if len(s.Attributes()) > 0 {
		check(s, "")
		s.hereDocuments(func(command, body Script, _ bool) { check(command, body) })
	}
	return err
}
