package checkpoint

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spot-agent/handlers"
)

func TestTheNewestSaveIsFoundAtOnceAndIsWhole(t *testing.T) {
	folder := t.TempDir()
	s := &Saver{Watch: handlers.Path(folder + "/*"), ask: &handlers.Action{}}
	for i, c := range []struct{ name, content, want string }{
		{".spot-job/sim/job.json", "{}", ""},
		{"save-1.json", `{"step": `, "save-1.json"}, // better a loud failure than a start from nothing
		{"save-9.json", `{"step": 9}`, "save-9.json"},
		{"save-10.json", `{"step": 10}`, "save-10.json"},
		{"save-11.json.tmp", `{"step": 11}`, "save-10.json"},
		{"save-12.json", `{"step": `, "save-10.json"},
	} {
		path, written := filepath.Join(folder, c.name), time.Now().Add(time.Duration(i-9)*time.Minute)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(c.content), 0o644), os.Chtimes(path, written, written)); err != nil {
			t.Fatal(err)
		}
		if got := strings.TrimPrefix(s.NewestSave(), folder+"/"); got != c.want {
			t.Errorf("with %s: got %q, want %q", c.name, got, c.want)
		}
	}
}
