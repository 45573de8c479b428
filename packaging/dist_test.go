//go:build dist

package packaging

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"spot-agent/cli"
)

func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}

func only(t *testing.T, dir, pattern string) string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(files) != 1 {
		t.Fatalf("%s in %s: found %q", pattern, dir, files)
	}
	return files[0]
}

func TestChecksumsCoverEveryPackage(t *testing.T) {
	dist := os.Getenv("DIST")
	checked := run(t, dist, "sha256sum", "--check", "SHA256SUMS")
	for _, pattern := range []string{"*_amd64.deb", "*_arm64.deb", "*.x86_64.rpm", "*.aarch64.rpm", "*_amd64.tar.gz", "*_arm64.tar.gz"} {
		if name := filepath.Base(only(t, dist, pattern)); !strings.Contains(checked, name+": OK") {
			t.Errorf("no checksum for %s", name)
		}
	}
}

// The VM tests install all three formats, for amd64.
func TestContents(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run(arch, func(t *testing.T) {
			deb, archive := t.TempDir(), t.TempDir()
			run(t, deb, "dpkg-deb", "--raw-extract", only(t, os.Getenv("DIST"), "*_"+arch+".deb"), ".")
			run(t, archive, "tar", "--strip-components=1", "-xf", only(t, os.Getenv("DIST"), "*_"+arch+".tar.gz"))
			run(t, "", "diff", "-r", filepath.Join(deb, "usr"), filepath.Join(archive, "usr"))
			run(t, "", "cmp", "config.yaml", filepath.Join(deb, "etc/spot-agent/config.yaml"))
			run(t, deb, "grep", "-qx", "/etc/spot-agent/config.yaml", "DEBIAN/conffiles")
			run(t, deb, "grep", "-qx", "Architecture: "+arch, "DEBIAN/control")

			units, _ := filepath.Glob("../systemd/*.service")
			for _, unit := range units {
				run(t, "", "cmp", unit, filepath.Join(deb, "usr/lib/systemd/system", filepath.Base(unit)))
			}
			for _, pattern := range []string{"bash-completion/*/*", "zsh/vendor*/*", "zsh/site*/*", "fish/*/*"} {
				run(t, "", "zgrep", "-q", "spot-agent", only(t, deb, "usr/share/"+pattern))
			}

			checkManPages(t, filepath.Join(deb, "usr/share/man/man8"), cli.NewRootCommand())

			binary, err := elf.Open(filepath.Join(deb, "usr/bin/spot-agent"))
			if err != nil {
				t.Fatal(err)
			}
			defer binary.Close()
			dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
			if binary.Machine != machine || dynamic {
				t.Errorf("the binary is for %v, dynamic: %v", binary.Machine, dynamic)
			}
		})
	}
}

// checkManPages wants an undated page for cmd and each command below it, with all of its help.
func checkManPages(t *testing.T, dir string, cmd *cobra.Command) {
	t.Helper()
	name := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
	page := run(t, dir, "zcat", name+".8.gz")
	if heading := `.TH "` + strings.ToUpper(name) + `" "8" "" `; !strings.Contains(page, heading) {
		t.Errorf("%s lacks the heading %s", name, heading)
	}
	page = strings.NewReplacer(`\-`, "-", `\&`, "").Replace(page)
	wanted := slices.Concat([]string{cmd.Short, cmd.Example}, regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.LocalFlags().FlagUsages(), -1))
	if !strings.HasPrefix(name, "spot-agent-completion") { // cobra's own help is Markdown
		wanted = append(wanted, strings.Split(cmd.Long, "\n")...)
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			wanted = append(wanted, `\fB`+sub.Name()+`\fP`, sub.Short)
			checkManPages(t, dir, sub)
		}
	}
	for _, text := range wanted {
		if !strings.Contains(page, text) {
			t.Errorf("%s lacks %q", name, text)
		}
	}
}
