// Package guide reads a page of docs/guides as the steps that its reader takes, so
// that a test can take them too.
//
// A line that starts with "$ " in a console fence is a command, and the lines below it
// are what it prints. A paragraph that says "Save … as `PATH`" saves the fence after it,
// or, before a console fence, saves once more what that path had.
package guide

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

// Step is a file to save if Path is set, and otherwise a command to run.
type Step struct {
	Path, Content  string
	Command, Shown string
}

// Guide is one page.
type Guide struct {
	Steps []Step
	// Excerpts are the fences that are only there to be read, apart from the agent's configs.
	Excerpts []string
}

var (
	// The paragraph before a fence, its language and its text.
	fence  = regexp.MustCompile("(?m)((?:^[^`\n].*\n|^`[^`].*\n)*)\n```(\\w*)\n((?s:.*?))^```\n")
	saveAs = regexp.MustCompile("[Ss]ave\\s[^.`]*?as\\s`(.+?)`")
)

// Read parses docs/guides/NAME.md.
func Read(t testing.TB, name string) Guide {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "guides", name+".md"))
	harness.Must(t, err)
	blocks := fence.FindAllStringSubmatch(string(page), -1)
	if marks := strings.Count(string(page), "```"); marks == 0 || marks != 2*len(blocks) {
		t.Fatalf("%s has %d fence marks, but %d fences that start a line after a blank one", name, marks, len(blocks))
	}
	var g Guide
	saved := map[string]string{}
	for _, block := range blocks {
		paragraph, language, text := block[1], block[2], block[3]
		if path := saveAs.FindStringSubmatch(paragraph); path != nil {
			if language != "console" {
				saved[path[1]] = text
			}
			g.Steps = append(g.Steps, Step{Path: path[1], Content: saved[path[1]]})
		} else if language != "console" && language != "yaml" {
			g.Excerpts = append(g.Excerpts, text)
		}
		if language == "console" {
			for _, step := range strings.Split("\n"+strings.ReplaceAll(text, "\\\n", ""), "\n$ ")[1:] {
				command, shown, _ := strings.Cut(step, "\n")
				g.Steps = append(g.Steps, Step{Command: command, Shown: shown})
			}
		}
	}
	return g
}
