package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/config"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func wantHandlers(t *testing.T, name, text string, want int) {
	t.Helper()
	cfg, err := config.Parse(name, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if got := len(cfg.Plan.Specs()); got != want || len(cfg.Warnings) > 0 {
		t.Errorf("%s has %d handlers, want %d; warnings: %v", name, got, want, cfg.Warnings)
	}
}

func TestDefaultConfigWithAndWithoutItsSuggestions(t *testing.T) {
	text := read(t, "config.yaml")
	wantHandlers(t, "config.yaml", text, 1)
	uncommented := regexp.MustCompile(`(?m)^( *)# ((- |  )?\w+: )`).ReplaceAllString(text, "$1$2")
	wantHandlers(t, "config.yaml, uncommented", uncommented, 3)
}

// If the packaged config changes, even by a comment, dpkg stops at a prompt on every VM that has edited its copy.
func TestDefaultConfigIsAsReleased(t *testing.T) {
	if read(t, "config.yaml") != read(t, "../internal/config/testdata/0.1.0/packaging-config.yaml") {
		t.Error("config.yaml differs from the release's, so an unattended upgrade would stop")
	}
}

func TestCloudInitConfigs(t *testing.T) {
	for _, name := range []string{"cloud-init/cos.yml", "cloud-init/ubuntu.yml"} {
		var file struct {
			WriteFiles []struct{ Path, Content string } `yaml:"write_files"`
		}
		if err := yaml.Unmarshal([]byte(read(t, name)), &file); err != nil {
			t.Fatal(err)
		}
		text := ""
		for _, written := range file.WriteFiles {
			if filepath.Dir(written.Path) == "/etc/spot-agent/conf.d" {
				text += written.Content
			}
		}
		wantHandlers(t, name, text, 1)
	}
}
