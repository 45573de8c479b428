package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// commLength is how much of a process's name the kernel keeps.
const commLength = 15

// candidate is a live process as a search sees it.
type candidate struct {
	procfs.ProcStat
	args []string
}

// ByName finds the processes whose program or script is called exactly name.
func ByName(name string) ([]Process, error) {
	return search(fmt.Sprintf("is named %q", name), func(c candidate) (matches, counts bool) {
		if !c.isNamed(name) {
			return false, false
		}
		// A shell that runs a script under the script's own name is that script.
		return true, !slices.Contains(launchers, name) && (c.Comm != c.arg(0) || !c.isLauncher())
	})
}

// ByPattern finds the processes whose command line matches pattern.
func ByPattern(pattern *regexp.Regexp) ([]Process, error) {
	return search(fmt.Sprintf("matches %q", pattern), func(c candidate) (matches, counts bool) {
		matches = Matches(pattern, c.args)
		return matches, matches && !c.isLauncher()
	})
}

// Matches reports whether a command line matches pattern. It is tried again with
// the spaces inside arguments hidden, so that \S* can take "/srv/my job/train.py"
// and still not take two arguments.
func Matches(pattern *regexp.Regexp, args []string) bool {
	line := strings.Join(args, " ")
	hidden := strings.ReplaceAll(strings.ReplaceAll(strings.Join(args, "\x00"), " ", "\u00a0"), "\x00", " ")
	return pattern.MatchString(line) || hidden != line && pattern.MatchString(hidden)
}

// search returns the matches that count and whose parent is not one: every rank
// of a job, and none of their workers.
func search(what string, test func(candidate) (matches, counts bool)) ([]Process, error) {
	all, err := candidates()
	if err != nil {
		return nil, err
	}
	counted, passedOver := map[int]bool{}, ""
	for _, c := range all {
		if matches, counts := test(c); matches && counts {
			counted[c.PID] = true
		} else if matches {
			passedOver = fmt.Sprintf(", apart from the launcher %s", identify(c.ProcStat))
		}
	}
	var found []Process
	for _, c := range all {
		if counted[c.PID] && !counted[c.PPID] {
			found = append(found, identify(c.ProcStat))
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w: no process %s%s", ErrNotRunning, what, passedOver)
	}
	return found, nil
}

// candidates lists all live processes but the kernel's, init, the agent and the
// commands that the agent is running.
func candidates() ([]candidate, error) {
	processes, err := liveProcesses()
	if err != nil {
		return nil, err
	}
	self := os.Getpid()
	var all []candidate
	ownGroups := map[int]bool{}
	for _, stat := range processes {
		if stat.PID == self || stat.PID == 1 {
			continue
		}
		if stat.PPID == self && stat.Session == stat.PID {
			ownGroups[stat.PGRP] = true
		}
		if args := identify(stat).Args(); len(args) > 0 {
			all = append(all, candidate{stat, args})
		}
	}
	return slices.DeleteFunc(all, func(c candidate) bool { return ownGroups[c.PGRP] }), nil
}

// arg returns an argument's last path element, less a login shell's dash.
func (c candidate) arg(i int) string {
	if i >= len(c.args) {
		return ""
	}
	return strings.TrimPrefix(filepath.Base(c.args[i]), "-")
}

func (c candidate) isNamed(name string) bool {
	if c.arg(0) == name || len(c.Comm) < commLength && c.Comm == name {
		return true
	}
	if len(name) < commLength || c.Comm != name[:commLength] {
		return false
	}
	// The kernel may have cut the name. The whole of it is the program's, or that
	// of the script after an interpreter and its one option.
	for _, whole := range []string{c.arg(0), identify(c.ProcStat).executable(), c.arg(1), c.arg(2)} {
		if strings.HasPrefix(whole, c.Comm) {
			return whole == name
		}
	}
	return c.Comm == name
}
