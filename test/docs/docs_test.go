// Package docs holds the manual to the product. With -update, as `make docs` runs it, it
// writes the schema and the generated parts of docs/reference.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"spot-agent/cli"
	"spot-agent/internal/config"
	"spot-agent/test/internal/harness"
)

// A config in the manual may use attributes, for which `check` asks the metadata server.
func TestMain(m *testing.M) {
	_ = os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	os.Exit(m.Run())
}

func read(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(harness.Root(), pattern))
		if len(paths) == 0 {
			t.Errorf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			harness.Must(t, err)
			files[path] = string(text)
		}
	}
	return files
}

func pages(t *testing.T) map[string]string {
	return read(t, "README.md", "CHANGELOG.md", "docs/*.md", "docs/*/*.md")
}

func page(t *testing.T, name string) string {
	return read(t, "docs/"+name)[filepath.Join(harness.Root(), "docs", name)]
}

var fence = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")

// A yaml fence is an agent's config, and a yml fence any other YAML. What `check`
// is shown to print belongs to the config above it.
func TestEveryConfigIsValidAndPrintsThePlanShown(t *testing.T) {
	for path, text := range pages(t) {
		last := filepath.Join(t.TempDir(), "config.yaml")
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			if block[1] == "yaml" {
				mustBeClean(t, path, block[2])
				if err := os.WriteFile(last, []byte(block[2]), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if _, shown, isCheck := strings.Cut(block[2], "spot-agent check\nPlan"); isCheck {
				var plan strings.Builder
				check := cli.NewRootCommand()
				check.SetOut(&plan)
				check.SetArgs([]string{"check", "--config", last})
				if err := check.Execute(); err != nil || !strings.HasPrefix("Plan"+shown, plan.String()) {
					t.Errorf("%s shows\nPlan%s\nbut check prints\n%s", path, shown, &plan)
				}
			}
		}
	}
	for path, text := range read(t, "examples/*/*.yaml") {
		mustBeClean(t, path, text)
	}
}

func mustBeClean(t *testing.T, path, text string) *config.Config {
	cfg, err := config.Parse(path, []byte(text))
	if err != nil {
		t.Errorf("%v\n%s", err, text)
	} else if len(cfg.Warnings) > 0 {
		t.Errorf("%v\n%s", cfg.Warnings, text)
	}
	return cfg
}

var droppedFromAnchor = regexp.MustCompile(`[^\w -]`)

// anchor is the one that GitHub gives a heading.
func anchor(title string) string {
	return strings.ReplaceAll(droppedFromAnchor.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
}

func TestEveryLinkLeadsSomewhereAndEveryPageIsListed(t *testing.T) {
	all := pages(t)
	link, heading := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	anchors, listed := map[string]bool{}, map[string]bool{}
	for path, text := range all {
		for _, title := range heading.FindAllStringSubmatch(text, -1) {
			anchors[path+"#"+anchor(title[1])] = true
		}
	}
	for path, text := range all {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if filepath.Base(path) == "README.md" && target != path {
				listed[target] = true
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !anchors[target+"#"+match[2]] {
				t.Errorf("%s: the link %s is dead", path, match[0])
			}
		}
	}
	for path := range all {
		if filepath.Dir(path) != harness.Root() && !listed[path] {
			t.Errorf("neither README.md nor docs/reference/README.md links to %s", path)
		}
	}
}

func TestEveryFlagThatIsShownExists(t *testing.T) {
	flag := regexp.MustCompile(` --([a-z-]+)`)
	commands := slices.DeleteFunc(commandsBelow(cli.NewRootCommand()), (*cobra.Command).HasAvailableSubCommands)
	for path, text := range pages(t) {
		for _, cmd := range commands {
			for _, shown := range regexp.MustCompile("(?:spot-agent |`)"+nameOf(cmd)+" [^`|;&#\n]*").FindAllString(text, -1) {
				for _, name := range flag.FindAllStringSubmatch(shown, -1) {
					if cmd.Flag(name[1]) == nil && name[1] != "help" {
						t.Errorf("%s shows %q, but there is no --%s", path, shown, name[1])
					}
				}
			}
		}
	}
}
