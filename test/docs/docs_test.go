// Package docs holds the manual to the product.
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

func pages(t *testing.T) map[string]string { return read(t, "README.md", "CHANGELOG.md", "docs/*.md") }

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

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	all := pages(t)
	link, heading, dropped := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	anchors := map[string]bool{}
	for path, text := range all {
		for _, title := range heading.FindAllStringSubmatch(text, -1) {
			anchors[path+"#"+strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")] = true
		}
	}
	for path, text := range all {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !anchors[target+"#"+match[2]] {
				t.Errorf("%s: the link %s is dead", path, match[0])
			}
		}
		if name := filepath.Base(path); filepath.Dir(path) != harness.Root() && !strings.Contains(all[filepath.Join(harness.Root(), "README.md")], "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}

func TestEveryMetricIsInTheManual(t *testing.T) {
	text := page(t, "operating.md")
	for _, source := range read(t, "internal/daemon/metrics/*.go") {
		for _, name := range regexp.MustCompile(`"spot_agent_(\w+)"`).FindAllStringSubmatch(source, -1) {
			if !strings.Contains(text, "`"+name[1]+"`") {
				t.Errorf("operating.md lacks %s", name[0])
			}
		}
	}
}

func TestEveryFlagThatIsShownExists(t *testing.T) {
	root, flag := cli.NewRootCommand(), regexp.MustCompile(` --([a-z-]+)`)
	commands := root.Commands()
	for _, cmd := range root.Commands() {
		commands = append(commands, cmd.Commands()...)
	}
	for path, text := range pages(t) {
		for _, cmd := range slices.DeleteFunc(slices.Clone(commands), (*cobra.Command).HasAvailableSubCommands) {
			called := strings.TrimPrefix(cmd.CommandPath(), "spot-agent ")
			for _, shown := range regexp.MustCompile("(?:spot-agent |`)"+called+" [^`|;&#\n]*").FindAllString(text, -1) {
				for _, name := range flag.FindAllStringSubmatch(shown, -1) {
					if cmd.Flag(name[1]) == nil && name[1] != "help" {
						t.Errorf("%s shows %q, but there is no --%s", path, shown, name[1])
					}
				}
			}
		}
	}
}
