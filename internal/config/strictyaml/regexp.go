package strictyaml

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// Limits on regular expressions, in steps: about one for each character or class,
// with counted repeats written out. A match takes at most that many for each
// character of its input, and a compiled expression takes memory to match.
const (
	maxRegexpSteps    = 2_000
	maxAllRegexpSteps = 50_000
)

var (
	unicodeClass = regexp.MustCompile(`\\[pP]`)
	foldsCase    = regexp.MustCompile(`\(\?[msU]*i`)
	wideRange    = regexp.MustCompile(`-(\\x\{|[^\x00-\x7F])`)
)

type compiled struct {
	pattern *regexp.Regexp
	err     error
}

// regexp compiles each expression once, however many aliases it has.
func (d *Decoder) regexp(text string) (*regexp.Regexp, error) {
	if d.regexps == nil {
		d.regexps = map[string]compiled{}
	}
	c, seen := d.regexps[text]
	if !seen {
		c.pattern, c.err = d.compile(text)
		d.regexps[text] = c
	}
	return c.pattern, c.err
}

func (d *Decoder) compile(text string) (*regexp.Regexp, error) {
	spent := d.regexpSteps
	charge := func(steps int) error {
		if steps > maxRegexpSteps {
			return fmt.Errorf("the regular expression is too large: the limit is %d steps, about one a character with each {n} written out", maxRegexpSteps)
		}
		if d.regexpSteps = max(d.regexpSteps, spent+steps); d.regexpSteps > maxAllRegexpSteps {
			return fmt.Errorf("the config's regular expressions are too large together: the limit is %d steps", maxAllRegexpSteps)
		}
		return nil
	}
	if err := charge(parseSteps(text)); err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err == nil {
		err = charge(matchSteps(tree))
	}
	if err != nil {
		return nil, err
	}
	return regexp.Compile(text)
}

// parseSteps counts what is costly even to parse: \pL has hundreds of ranges, and
// (?i) folds a range one character at a time.
func parseSteps(text string) int {
	steps := len(text)
	if steps > maxRegexpSteps {
		return steps
	}
	steps += 20 * len(unicodeClass.FindAllStringIndex(text, -1))
	if foldsCase.MatchString(text) {
		steps += 200 * len(wideRange.FindAllStringIndex(text, -1))
	}
	return steps
}

// matchSteps is about the size of the compiled program. The parser has refused
// repeats that nest to more than 1,000, so it cannot overflow.
func matchSteps(tree *syntax.Regexp) int {
	steps := 0
	for _, sub := range tree.Sub {
		steps += matchSteps(sub)
	}
	switch tree.Op {
	case syntax.OpLiteral:
		return len(tree.Rune)
	case syntax.OpCharClass:
		return 1 + len(tree.Rune)/64 // each copy may get its own table of ranges
	case syntax.OpConcat:
		return steps
	case syntax.OpRepeat:
		return steps*max(tree.Min, tree.Max, 1) + max(tree.Max-tree.Min, 0)
	default:
		return steps + 1
	}
}
