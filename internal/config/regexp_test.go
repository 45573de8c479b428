package config

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// matching gives count handlers, each with the expression that value returns for it.
func matching(count int, value func(i int) string) string {
	text := "handlers:\n"
	for i := range count {
		text += fmt.Sprintf("- {name: h%d, signal: TERM, process: {match: %s}}\n", i, value(i))
	}
	return text
}

func aliased(count int, pattern string) string {
	return matching(count, func(i int) string {
		if i > 0 {
			return "*p"
		}
		return "&p '" + pattern + "'"
	})
}

func TestCostlyExpressionsAreRefusedBeforeTheyAreCompiled(t *testing.T) {
	const one, all = "the limit is 2000 steps", "the limit is 50000 steps"
	for name, c := range map[string]struct{ text, want string }{
		"under aliases":   {aliased(20, strings.Repeat("x{1000}", 3000)), one},
		"short":           {aliased(1, strings.Repeat("x{1000}", 250)), one},
		"one step over":   {aliased(1, "x{1000}y{1000}z"), one},
		"nested":          {aliased(1, "((abc){30}){30}"), one},
		"large classes":   {aliased(1, `^\pL{900}$`), one},
		"costly to parse": {aliased(1, "["+strings.Repeat(`\pL`, 600)+"]"), one},
		"folded ranges":   {aliased(1, "(?i)"+strings.Repeat(`[B-\x{1E942}]`, 100)), one},
		"many":            {matching(256, func(i int) string { return fmt.Sprintf("'x{1000}%d'", i) }), all},
		"as output":       {"handlers: {name: a, until: {command: x, output: 'x{1000}y{1000}z'}}", one},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("c.yaml", []byte(c.text))
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %.200v, want %q", name, err, c.want)
		}
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 64 {
			t.Errorf("%s: allocated %d MiB", name, used)
		}
	}
}

func TestExpressionsWithinTheLimitsLoad(t *testing.T) {
	const recipe = `^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)`
	for _, text := range []string{
		aliased(256, "x{1000}y{1000}"),
		aliased(1, `(?i)^\pL{1,64} [0-9a-f]{64}`),
		matching(256, func(i int) string { return fmt.Sprintf("'%s%d'", recipe, i) }),
	} {
		if _, err := Parse("c.yaml", []byte(text)); err != nil {
			t.Errorf("%.200v", err)
		}
	}
}
