package recipes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/internal/docker"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

const (
	engineTimeout = 5 * time.Second
	maxScript     = 1 << 20
)

// jobLabels mark a container that lasts for one job, and that its scheduler's recipe ends.
var jobLabels = []string{"com.buildkite.job-id", "com.gitlab.gitlab-runner.managed", "com.hashicorp.nomad.alloc_id"}

// trainingName is a word of a script's name: pretrain.py has one, constraints.py has none.
var trainingName = regexp.MustCompile(`(?i)(^|[^a-z])(pre|re)?(train|finetune)`)

var scriptName = regexp.MustCompile(`^[\pL\pM\pN_.+ -]+\.py$`)

var jobLogOption = regexp.MustCompile(`^--(joblog|jl)(=|$)`)

// detector says whether a program runs, and what replaces its recipe's sample.
type detector func(ctx context.Context, m *machine) (found string, runs bool)

// machine is what runs here, outside containers.
type machine struct {
	processes []process
	// doubts are what could not be looked at, or is not ready for its recipe.
	doubts []error
}

type process struct {
	pid  int
	name string
	args []string
}

// Detect returns the recipes for what runs on this machine, and what the user should check.
func Detect(ctx context.Context) (found []Recipe, doubts []error) {
	m := &machine{}
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, []error{err}
	}
	for _, p := range processes {
		status, err := p.NewStatus()
		// A process in a container has a second PID there, and other paths.
		if args, _ := p.CmdLine(); err == nil && len(args) > 0 && len(status.NSpids) <= 1 {
			m.processes = append(m.processes, process{p.PID, status.Name, args})
		}
	}
	return m.recipes(ctx), m.doubts
}

func (m *machine) recipes(ctx context.Context) (found []Recipe) {
	for _, recipe := range all {
		runs := false
		if recipe.detect != nil {
			recipe.found, runs = recipe.detect(ctx, m)
		}
		if runs {
			found = append(found, recipe)
		}
	}
	return found
}

func (m *machine) runs(name string) bool {
	return slices.ContainsFunc(m.processes, func(p process) bool { return p.name == name })
}

func program(name string) detector {
	return func(_ context.Context, m *machine) (string, bool) { return "", m.runs(name) }
}

// matched looks for what a recipe's own `match` would find.
func matched(recipe string) detector {
	return func(_ context.Context, m *machine) (string, bool) {
		matcher := Recipe{Name: recipe}.match()
		return "", slices.ContainsFunc(m.processes, func(p process) bool { return proc.Matches(matcher, p.args) })
	}
}

// loggedParallel finds a GNU parallel that keeps a job log, without which it cannot resume.
// The parallel of moreutils is no Perl script, and has no such log.
func loggedParallel(_ context.Context, m *machine) (string, bool) {
	return "", slices.ContainsFunc(m.processes, func(p process) bool {
		return len(p.args) > 2 && filepath.Base(p.args[0]) == "perl" && filepath.Base(p.args[1]) == "parallel" &&
			slices.ContainsFunc(p.args[2:], jobLogOption.MatchString)
	})
}

func keptJournal(_ context.Context, m *machine) (string, bool) {
	_, err := os.Stat("/var/log/journal")
	return "", err == nil && m.runs("systemd-journal") // the kernel keeps 15 letters of a name
}

func containers(ctx context.Context, m *machine) (string, bool) {
	if !m.runs("dockerd") {
		return "", false // to ask would start an engine that waits on its socket
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	running, err := docker.Local().Running(ctx)
	if err != nil {
		m.doubts = append(m.doubts, fmt.Errorf("cannot list the containers: %w", err))
		return "", true
	}
	var names []string
	for _, container := range running {
		if !slices.ContainsFunc(jobLabels, func(label string) bool { return container.Labels[label] != "" }) {
			names = append(names, strconv.Quote(container.Name))
		}
	}
	return "[" + strings.Join(names, ", ") + "]", len(names) > 0
}

// training finds the Python scripts that train in the way of a recipe, which sends them asked.
func training(recipe string, asked syscall.Signal) detector {
	return func(_ context.Context, m *machine) (string, bool) {
		var patterns []string
		for _, p := range m.processes {
			script := p.script()
			name := filepath.Base(script)
			pattern := strings.ReplaceAll(regexp.QuoteMeta(name), " ", ".") // see proc.Matches
			if script == "" || slices.Contains(patterns, pattern) || recipeFor(script) != recipe {
				continue
			}
			patterns = append(patterns, pattern)
			if running, err := proc.Find(p.pid); err == nil && !running.Catches(asked) {
				m.doubts = append(m.doubts, fmt.Errorf("%s (pid %d) does not catch %s, so the %s recipe would kill it unsaved: set it up as the comment says, or remove that handler",
					name, p.pid, unix.SignalName(asked), recipe))
			}
		}
		if len(patterns) > 1 {
			return "(" + strings.Join(patterns, "|") + ")", true
		}
		return strings.Join(patterns, ""), len(patterns) == 1
	}
}

// script returns the file that a Python process runs, if its name can stand in a config.
func (p process) script() string {
	script := proc.ParsePython(p.args).Script
	if !scriptName.MatchString(filepath.Base(script)) {
		return ""
	}
	if filepath.IsAbs(script) {
		return script
	}
	return fmt.Sprintf("/proc/%d/cwd/%s", p.pid, script)
}

// readScript returns the start of a script, or nothing. Any user can choose its path.
func readScript(path string) []byte {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return nil
	}
	defer found.Close()
	source, _ := found.Head(maxScript)
	return source
}

// recipeFor guesses from a script's text and name how it trains. It is "" if it does not.
func recipeFor(script string) string {
	source := readScript(script)
	has := func(pattern string) bool { return regexp.MustCompile(pattern).Match(source) }
	switch {
	case has(`(?m)^\s*(import|from) (pytorch_)?lightning\b`):
		return "lightning"
	case has(`(?m)^\s*(import|from) (transformers|trl)\b`) && has(`Trainer\(`):
		return "huggingface"
	case has(`(?m)^\s*((import|from) torch\.distributed\.checkpoint|from torch\.distributed import .*\bcheckpoint)\b`) && has(`\.backward\(`):
		return "torchrun"
	case has(`\.backward\(`) || trainingName.MatchString(filepath.Base(script)):
		return "python"
	}
	return ""
}
