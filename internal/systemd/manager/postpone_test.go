package manager

import (
	"strings"
	"testing"
)

func TestStopArguments(t *testing.T) {
	for line, want := range map[string]string{
		"systemctl -q stop --no-pager db app.socket": "db.service app.socket",
		"systemctl --user stop db":                   "",
		"systemctl status db":                        "",
	} {
		if got := strings.Join(stopArguments(strings.Fields(line)), " "); got != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
