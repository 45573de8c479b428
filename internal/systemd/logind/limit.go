package logind

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// dropIn sorts early, so that drop-ins from kubelet and from the admin win. Only
	// a running agent has one: a packaged file could not see what it overrides.
	dropIn     = "10-spot-agent.conf"
	dropInPath = "run/systemd/logind.conf.d/" + dropIn

	defaultLimit = 5 * time.Second
	forever      = time.Duration(math.MaxInt64)
)

// configDirs are where logind looks. A file hides its namesakes further down the list.
var configDirs = []string{"etc/systemd", "run/systemd", "usr/local/lib/systemd", "usr/lib/systemd", "lib/systemd"}

// Setting is one file's InhibitDelayMaxSec.
type Setting struct {
	File  string
	Limit time.Duration
}

// Configured returns the setting that logind applies when it next reads the
// files under root. File is empty if none of them has one.
func Configured(root string) Setting {
	all := settings(root, "")
	return all[len(all)-1]
}

// OwnersLimit returns the limit that the machine would have without the agent.
func OwnersLimit(root string) time.Duration {
	all := settings(root, filepath.Join(root, dropInPath))
	return all[len(all)-1].Limit
}

// RaiseLimit keeps the agent's drop-in for as long as the files that it overrides
// ask for less than need. A later drop-in still wins.
func RaiseLimit(root string, need time.Duration) (changed bool, err error) {
	path := filepath.Join(root, dropInPath)
	var overridden time.Duration
	for _, s := range settings(root, path) {
		if !strings.HasSuffix(filepath.Dir(s.File), ".d") || filepath.Base(s.File) <= dropIn {
			overridden = s.Limit
		}
	}
	if overridden >= need {
		return WithdrawLimit(root)
	}
	text := fmt.Sprintf("# Written by spot-agent while it runs.\n[Login]\nInhibitDelayMaxSec=%.0f\n", math.Ceil(need.Seconds()))
	if old, _ := os.ReadFile(path); string(old) == text {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return false, err
	}
	return true, os.WriteFile(path, []byte(text), 0o644)
}

// WithdrawLimit removes the agent's drop-in. logind keeps its limit until it next
// reads its files.
func WithdrawLimit(root string) (changed bool, err error) {
	if err = os.Remove(filepath.Join(root, dropInPath)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// settings lists the default and what overrides it, in logind's order, as if
// the file named by ignore were not there.
func settings(root, ignore string) []Setting {
	var files []string
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(configDirs) {
		main := filepath.Join(root, dir, "logind.conf")
		if _, err := os.Stat(main); err == nil {
			files = []string{main}
		}
		entries, _ := os.ReadDir(main + ".d") // most of these folders do not exist
		for _, entry := range entries {
			if file := filepath.Join(main+".d", entry.Name()); filepath.Ext(file) == ".conf" && file != ignore {
				dropIns[entry.Name()] = file
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	all := []Setting{{Limit: defaultLimit}}
	for _, file := range files {
		if limit, ok := readLimit(file); ok {
			all = append(all, Setting{file, limit})
		}
	}
	return all
}

// readLimit skips what it cannot read, as logind does.
func readLimit(file string) (limit time.Duration, found bool) {
	text, _ := os.ReadFile(file)
	section := ""
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		key, value, _ := strings.Cut(line, "=")
		switch key = strings.TrimSpace(key); {
		case strings.HasPrefix(key, "["):
			section = key
		case section == "[Login]" && key == "InhibitDelayMaxSec":
			if span, ok := parseSpan(strings.TrimSpace(value)); ok {
				limit, found = span, true
			}
		}
	}
	return limit, found
}

// parseSpan reads a time span as systemd.time(7) defines it, such as "1min 30s".
func parseSpan(text string) (time.Duration, bool) {
	if text == "infinity" {
		return forever, true
	}
	term := regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*(\pL*)\s*`)
	var seconds float64
	for {
		match := term.FindStringSubmatch(text)
		if match == nil {
			return 0, false
		}
		number, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		unit := unitSeconds(match[2])
		if unit == 0 {
			return 0, false
		}
		seconds += number * unit
		if text = text[len(match[0]):]; text == "" {
			break
		}
	}
	if seconds >= forever.Seconds() {
		return forever, true
	}
	return time.Duration(seconds * float64(time.Second)), true
}

func unitSeconds(unit string) float64 {
	const day = 24 * 3600
	switch unit {
	case "us", "usec", "µs", "μs":
		return 1e-6
	case "ms", "msec":
		return 1e-3
	case "", "s", "sec", "second", "seconds":
		return 1
	case "m", "min", "minute", "minutes":
		return 60
	case "h", "hr", "hour", "hours":
		return 3600
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	case "M", "month", "months":
		return 30.44 * day
	case "y", "year", "years":
		return 365.25 * day
	}
	return 0
}

// LimitRemedy says how to give logind a limit of need.
func LimitRemedy(need time.Duration) string {
	const apply = "systemctl kill --signal=HUP systemd-logind"
	setting := Configured("/")
	if setting.Limit >= need {
		return apply
	}
	file := "a file in /etc/systemd/logind.conf.d"
	if setting.File != "" && !strings.HasPrefix(setting.File, "/usr/") {
		file = setting.File
	} else if setting.File != "" {
		file += " that sorts after " + filepath.Base(setting.File)
	}
	return fmt.Sprintf("set InhibitDelayMaxSec=%.0f in %s, then: %s", math.Ceil(need.Seconds()), file, apply)
}
