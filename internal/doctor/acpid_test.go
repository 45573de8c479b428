package doctor

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPowerRule(t *testing.T) {
	for text, want := range map[string]bool{
		"# power\nevent=button/power.*\naction=/etc/acpi/actions/power.sh\n": true,
		"event = button[ /]power\r\naction=/sbin/poweroff":                   true,
		"event=.*\naction=/etc/acpi/handler.sh %e":                           true,
		"#event=button/power.*\nevent=button/lid.*\naction=true":             false,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "rule"), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := powerRule(dir) != ""; got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}
