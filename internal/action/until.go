package action

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"

	"spot-agent/handlers/finding"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/ui/humanize"
)

// until is the evidence that a handler waits for. All that is given must hold.
type until struct {
	Exit        bool            `yaml:"exit"`
	ExitCodes   []int           `yaml:"exit_codes"`
	File        strictyaml.Path `yaml:"file"`
	Count       int             `yaml:"count"`
	Gone        strictyaml.Path `yaml:"gone"`
	Connections int             `yaml:"connections"`
	HTTP        *request        `yaml:"http"`
	Command     *Command        `yaml:"command"`
	Output      *regexp.Regexp  `yaml:"output"`

	// implied says that the config gave no `until`, and another key stands for it.
	implied bool
}

func (u *until) prepare(d *strictyaml.Decoder, at any, shell *Shell) {
	u.Command.prepareAs("until", shell)
	if u.HTTP != nil {
		if u.HTTP.Method == "" {
			u.HTTP.Method = http.MethodGet
		}
		u.HTTP.prepare(d, &u.HTTP, false)
	}
	if _, err := filepath.Match(string(u.File), ""); err != nil {
		d.Errorf(&u.File, "file %q is not a valid pattern: write a literal [ as \\[", u.File)
	}
	if strings.Contains(string(u.File), "**") {
		d.Errorf(&u.File, "file: ** is not supported: write one * for each level, or name a folder")
	}
	if strings.ContainsAny(string(u.Gone), "*?") {
		d.Errorf(&u.Gone, "gone takes one path, not a pattern")
	}
	switch {
	case d.Faulty():
	case d.Has(&u.Connections) && (u.Connections < 1 || u.Connections > 65535):
		d.Errorf(&u.Connections, "connections takes the local port to watch, from 1 to 65535, not %d", u.Connections)
	case d.Has(&u.Count) && (u.File == "" || u.Count < 1):
		d.Errorf(&u.Count, "`count` needs a `file` beside it, and is at least 1")
	case len(u.ExitCodes) > 0 && !u.Exit:
		d.Errorf(&u.ExitCodes, "`exit_codes` needs `exit: true`")
	case u.Output != nil && u.Command == nil:
		d.Errorf(&u.Output, "`output` needs a `command` beside it")
	case u.Output != nil && u.Output.MatchString("") && u.Output.MatchString("\x01"):
		d.Errorf(&u.Output, "output %q matches anything; for no output at all, write '^$'", u.Output)
	case u.describe() == "":
		d.Errorf(at, "`until` waits for nothing: give it exit, file, gone, connections, http or command")
	}
}

func (u *until) conditions() (all []string) {
	if u.Exit {
		all = append(all, "it exits")
	}
	if u.Count > 1 {
		all = append(all, fmt.Sprintf("%d files of %s are written", u.Count, u.File))
	} else if u.File != "" {
		all = append(all, string(u.File)+" is written")
	}
	if u.Gone != "" {
		all = append(all, string(u.Gone)+" is gone")
	}
	if u.Connections != 0 {
		all = append(all, fmt.Sprintf("port %d has no connections", u.Connections))
	}
	if u.HTTP != nil {
		all = append(all, u.HTTP.describe()+" succeeds")
	}
	if u.Command != nil && u.Output != nil {
		all = append(all, fmt.Sprintf("%s prints /%s/", strings.TrimPrefix(u.Command.describe(), "run "), u.Output))
	} else if u.Command != nil {
		all = append(all, strings.TrimPrefix(u.Command.describe(), "run ")+" succeeds")
	}
	return all
}

func (u *until) describe() string { return strings.Join(u.conditions(), " and ") }

func (u *until) diagnose(ctx context.Context) []finding.Finding {
	findings := u.Command.diagnose(ctx)
	if u.HTTP != nil {
		findings = append(findings, u.HTTP.diagnose(ctx)...)
	}
	if u.File != "" {
		folder := string(u.File)
		if i := strings.IndexAny(folder, "*?["); i >= 0 {
			folder = folder[:i]
		}
		found := DiagnoseFolder(filepath.Dir(folder))
		if err := evidence.Refused(string(u.File)); err != nil {
			found = finding.Failed("path", humanize.Line(err.Error()), remedyFor(err, ""))
		}
		findings = append(findings, found)
	}
	if err := confine.LookUp(string(u.Gone)); isRefusal(err) {
		findings = append(findings, finding.Failed("path", err.Error(), remedyFor(err, "")))
	} else if u.Gone != "" && err != nil {
		findings = append(findings, finding.Warned("path", string(u.Gone)+" is already gone, so that proves nothing", "correct `gone`"))
	}
	return findings
}
