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

// D-Bus tells the limit that is in force, and that is where the agent reads it. The
// files are read for what D-Bus cannot tell: the owner's value, which the agent's
// drop-in hides and which may change under it, and the file that a value is from.

const (
	// dropIn sorts early, so that drop-ins from kubelet and from the admin win. Only
	// a running agent has one: a packaged file could not see what it overrides.
	dropIn     = "10-spot-agent.conf"
	dropInPath = "run/systemd/logind.conf.d/" + dropIn

	defaultLimit = 5 * time.Second
	forever      = time.Duration(math.MaxInt64)
	day          = 24 * 3600 // seconds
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

// readLimit skips what it cannot read, as logind does. go-systemd's parser gives
// up at the first such line, and so would miss a limit that logind applies.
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

// unitSeconds has the units of systemd.time(7).
var unitSeconds = map[string]float64{
	"us": 1e-6, "usec": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3,
	"": 1, "s": 1, "sec": 1, "second": 1, "seconds": 1,
	"m": 60, "min": 60, "minute": 60, "minutes": 60,
	"h": 3600, "hr": 3600, "hour": 3600, "hours": 3600,
	"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	"M": 30.44 * day, "month": 30.44 * day, "months": 30.44 * day,
	"y": 365.25 * day, "year": 365.25 * day, "years": 365.25 * day,
}

// parseSpan reads a time span as systemd.time(7) defines it, such as "1min 30s".
func parseSpan(text string) (time.Duration, bool) {
	term := regexp.MustCompile(`(\d+(?:\.\d+)?|\.\d+)\s*(\pL*)\s*`)
	var seconds float64
	valid := text != "" && term.ReplaceAllString(text, "") == ""
	for _, match := range term.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		unit, known := unitSeconds[match[2]]
		seconds, valid = seconds+number*unit, valid && known
	}
	if text == "infinity" || valid && seconds >= forever.Seconds() {
		return forever, true
	}
	return time.Duration(seconds * float64(time.Second)), valid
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
