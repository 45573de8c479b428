package action

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// A request's name has one of urgingWords, and otherwise only those and plainWords.
	urgingWords = strings.Fields("stop stopcar stopfile exit quit halt abort terminate kill shutdown preempt preempted preemption now please request requested trigger")
	plainWords  = slices.Concat(saveWords, switchWords, strings.Fields("and do soft graceful job run training file txt"))
	saveWords   = strings.Fields("save checkpoint ckpt dump snapshot")
	switchWords = strings.Fields("flag signal control ctl save")
	// stopEndings follow a job's own name, as in pw.EXIT.
	stopEndings = strings.Fields(".stop .exit .quit .halt .abort")
	markerWords = strings.Fields("done ok success complete completed finished ready saved commit committed")
	verbs       = strings.Fields("stop lstop labort exit quit halt abort terminate shutdown save checkpoint dump snapshot")
	// assentWords may stand beside a verb, or alone: LSTOP = .TRUE., {"action": "save"}, 1.
	assentWords = strings.Fields("1 true t yes y on now please and action cmd command op request")
)

func wordsOf(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
}

func hasAny(words, of []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(of, word) })
}

func hasOnly(words, of, or []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(of, word) && !slices.Contains(or, word) })
}

// isRequestName holds for STOP, save_now and pw.EXIT, and not for checkpoint or exit_code.
func isRequestName(path string) bool {
	name := filepath.Base(path)
	words := wordsOf(name)
	return hasAny(words, urgingWords) && hasOnly(words, urgingWords, plainWords) || slices.Contains(stopEndings, strings.ToLower(filepath.Ext(name)))
}

// mayNameASave holds for preempt.ckpt, which only its content can show to be a request.
func mayNameASave(path string) bool {
	return hasAny(wordsOf(filepath.Base(path)), append([]string{"state", "step"}, saveWords...))
}

// isSwitchName holds for a name under which a 1 means yes.
func isSwitchName(path string) bool { return hasAny(wordsOf(filepath.Base(path)), switchWords) }

// isMarkerName holds for DONE and _SUCCESS, which report on a save.
func isMarkerName(path string) bool { return hasAny(wordsOf(filepath.Base(path)), markerWords) }

// isOrder reports whether a file's content, which may be none, is nothing that a job could carry on from.
func isOrder(content string) bool {
	words := wordsOf(content)
	if len(words) == 0 {
		return strings.TrimSpace(content) == "" // [] is a state
	}
	return hasOnly(words, verbs, assentWords) && (len(words) == 1 || hasAny(words, verbs))
}

// isVerb holds for an order that says what to do, where 1 could be a step's number.
func isVerb(content string) bool { return hasAny(wordsOf(content), verbs) }

var (
	shellWord = regexp.MustCompile(`"[^"]*"|'[^']*'|[^\s;&|<>()"']+`)
	// firstRedirect finds where `echo stop > FILE` writes, at the start of a script.
	firstRedirect = regexp.MustCompile(`^\s*(?:(?:echo|printf|true|:)(?:"[^"]*"|'[^']*'|[^;&|>\n"'])*)?>\s*(` + shellWord.String() + `)`)
	firstTouch    = regexp.MustCompile(`^\s*(?:/usr)?(?:/bin/)?touch\s([^;&|<>\n]*)`)
)

// text is the command as a script, which for a list has each argument in quotes.
func (c *Command) text() string {
	if len(c.args) > 2 && c.args[1] == "-c" && strings.HasSuffix(c.args[0], "sh") {
		return c.args[2]
	}
	return c.args[0] + ` "` + strings.Join(c.args[1:], `" "`) + `"`
}

// paths reads every word of the command as a path.
func (c *Command) paths() []string { return c.pathsIn(c.text()) }

func (c *Command) pathsIn(text string) (paths []string) {
	folder := string(c.shell.Dir)
	if folder == "" {
		folder, _ = os.Getwd()
	}
	for _, word := range shellWord.FindAllString(text, -1) {
		if word = strings.Trim(word, `"'`); !filepath.IsAbs(word) {
			word = filepath.Join(folder, word)
		}
		paths = append(paths, filepath.Clean(word))
	}
	return paths
}

func (c *Command) beginsByTouching(path string) bool { return c.beginsWith(firstTouch, path) }

func (c *Command) beginsByWriting(path string) bool {
	return c.beginsByTouching(path) || c.beginsWith(firstRedirect, path)
}

func (c *Command) beginsWith(start *regexp.Regexp, path string) bool {
	match := start.FindStringSubmatch(c.text())
	return match != nil && slices.Contains(c.pathsIn(match[1]), path)
}
