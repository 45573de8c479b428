package docs

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

var update = flag.Bool("update", false, "write what is generated anew")

// mustBeCurrent fails if a file below docs has other text. With -update it writes that.
func mustBeCurrent(t *testing.T, name, text string) {
	path := filepath.Join(harness.Root(), "docs", name)
	if *update {
		harness.Must(t, os.WriteFile(path, []byte(text), 0o644))
	} else if page(t, name) != text {
		t.Errorf("docs/%s is out of date: run make docs", name)
	}
}

// regions has the text of each generated part of a page, by its name.
type regions map[string]string

var region = regexp.MustCompile(`(?s)<!-- make docs: (.+?) -->\n.*?<!-- end -->`)

// mustBeOn leaves alone what the page has outside its regions.
func (r regions) mustBeOn(t *testing.T, name string) {
	text := region.ReplaceAllStringFunc(page(t, name), func(old string) string {
		title := region.FindStringSubmatch(old)[1]
		if r[title] == "" {
			t.Errorf("%s has the region %q, and nothing generates that", name, title)
		}
		return opening(title) + "\n\n" + strings.TrimSpace(r[title]) + "\n\n<!-- end -->"
	})
	for title := range r {
		if !strings.Contains(text, opening(title)) {
			t.Errorf("%s needs a place for %s", name, opening(title))
		}
	}
	mustBeCurrent(t, name, text)
}

func opening(title string) string { return "<!-- make docs: " + title + " -->" }

// mustTabulate holds the first column of the tables under a heading to the names that the code has.
func mustTabulate(t *testing.T, name, heading string, inCode map[string]bool) {
	_, section, _ := strings.Cut(page(t, name), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	onPage := map[string]bool{}
	for _, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1) {
		for _, quoted := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(cell, -1) {
			if onPage[quoted[1]] = true; !inCode[quoted[1]] {
				t.Errorf("%s lists %s under %q, and the code has none", name, quoted[0], heading)
			}
		}
	}
	for item := range inCode {
		if !onPage[item] {
			t.Errorf("%s lacks %s under %q", name, code(item), heading)
		}
	}
}

func code(text string) string { return "`" + text + "`" }

func codeList(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	return code(strings.Join(texts, "`, `"))
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func tableHead(titles ...string) string {
	return row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}
