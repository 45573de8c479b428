package logind

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func write(t *testing.T, root, name, text string) {
	t.Helper()
	file := filepath.Join(root, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestRaiseLimit(t *testing.T) {
	const (
		main    = "etc/systemd/logind.conf"
		early   = "etc/systemd/logind.conf.d/00-site.conf"
		kubelet = "etc/systemd/logind.conf.d/99-kubelet.conf"
	)
	type files map[string]string
	for name, c := range map[string]struct {
		files              files
		need, want, owners int // seconds
		from               string
	}{
		"the default":               {nil, 30, 30, 5, dropInPath},
		"a longer main file":        {files{main: "2min"}, 30, 120, 120, main},
		"a shorter main file":       {files{main: "10"}, 30, 30, 10, dropInPath},
		"a longer early drop-in":    {files{early: "1min 30s"}, 30, 90, 90, early},
		"kubelet asks for more":     {files{kubelet: "120"}, 60, 120, 120, kubelet},
		"a later file asks less":    {files{kubelet: "10"}, 30, 10, 10, kubelet},
		"the budget has shrunk":     {files{dropInPath: "115"}, 30, 30, 5, dropInPath},
		"the main file has grown":   {files{dropInPath: "115", main: "200"}, 115, 200, 200, main},
		"a value logind would skip": {files{main: "2 fortnights"}, 30, 30, 5, dropInPath},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for file, value := range c.files {
				write(t, root, file, "[Login]\r\nnonsense\r\n#InhibitDelayMaxSec=999\r\n InhibitDelayMaxSec = "+value+"\r\n[Other]\nInhibitDelayMaxSec=998")
			}
			need, owners := time.Duration(c.need)*time.Second, time.Duration(c.owners)*time.Second
			if _, err := RaiseLimit(root, need); err != nil {
				t.Fatal(err)
			}
			if got, want := Configured(root), (Setting{filepath.Join(root, c.from), time.Duration(c.want) * time.Second}); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
			if changed, err := RaiseLimit(root, need); changed || err != nil {
				t.Errorf("a second call: changed %t, %v", changed, err)
			}
			if got := OwnersLimit(root); got != owners {
				t.Errorf("the owner's limit is %v, want %v", got, owners)
			}
			if _, err := WithdrawLimit(root); err != nil || Configured(root).Limit != owners {
				t.Errorf("once the agent has gone: got %v, %v", Configured(root), err)
			}
		})
	}
}

func TestNoLimitStaysNoLimit(t *testing.T) {
	root := t.TempDir()
	write(t, root, "etc/systemd/logind.conf", "[Login]\nInhibitDelayMaxSec=infinity\n")
	if _, err := RaiseLimit(root, time.Minute); err != nil || Configured(root).Limit != forever {
		t.Errorf("got %v, %v", Configured(root), err)
	}
}

func TestParseSpan(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, "1.5m": 90 * time.Second, "1h30min": 90 * time.Minute,
		"2 min 500ms": 120500 * time.Millisecond, "0": 0, "9999years": forever,
		"": -1, "-5": -1, "5 # five": -1, "s": -1, "1min x 5": -1, "9999years 1x": -1,
	} {
		got, ok := parseSpan(text)
		if !ok {
			got = -1
		}
		if got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}
