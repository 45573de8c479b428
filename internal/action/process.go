package action

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc"
)

// process says which processes a handler is about. Exactly one key is given.
type process struct {
	Unit      Unit            `yaml:"unit"`
	Container *containers     `yaml:"container"`
	Pidfile   strictyaml.Path `yaml:"pidfile"`
	Name      string          `yaml:"name"`
	Match     *regexp.Regexp  `yaml:"match"`

	// own stands for them all if the handler's type knows the process.
	own func(context.Context) (pid int, err error)
}

// ExpectProcess gives an ask or an `until` that has use for a `process`, and none, the one
// that find returns. It comes before Check.
func (a *Action) ExpectProcess(find func(context.Context) (pid int, err error)) {
	if a.Process == nil && a.Stop == nil && (a.Asks() || a.Until != nil && a.Until.Exit) {
		a.Process = &process{own: find}
	}
}

func (p *process) prepare(d *strictyaml.Decoder, at any) {
	given, all := givenKeys(d, p)
	switch {
	case p.own != nil:
	case len(given) > 1:
		d.Errorf(at, "process has both `%s` and `%s`: give one", given[0], given[1])
	case len(given) == 0 && !d.Faulty():
		d.Errorf(at, "process needs one of: %s", strings.Join(all, ", "))
	case d.Faulty():
	case p.Unit != "" && !p.Unit.isService():
		d.Errorf(&p.Unit, "only a service has a main process, and %s is none", p.Unit)
	case d.Has(&p.Name) && strings.TrimSpace(p.Name) == "":
		d.Errorf(&p.Name, "the process name is empty")
	case p.Match != nil && p.Match.MatchString("") && p.Match.MatchString("\x01"):
		d.Errorf(&p.Match, "match %q matches every process on the machine", p.Match)
	}
}

// givenKeys lists the keys of a struct that the config gave, and all of them.
func givenKeys(d *strictyaml.Decoder, target any) (given, all []string) {
	for _, field := range strictyaml.Fields(target) {
		all = append(all, field.Key)
		if d.Has(field.Value.Addr().Interface()) {
			given = append(given, field.Key)
		}
	}
	return given, all
}

func (p *process) describe() string {
	switch {
	case p.own != nil:
		return "the job"
	case p.Unit != "":
		return "the main process of " + string(p.Unit)
	case p.Container != nil:
		return p.Container.describe()
	case p.Pidfile != "":
		return "the process in " + string(p.Pidfile)
	case p.Match != nil:
		return fmt.Sprintf("processes matching /%s/", p.Match)
	}
	return "processes named " + p.Name
}

// searches is true where other programs can be found beside the one that is meant.
func (p *process) searches() bool { return p.Name != "" || p.Match != nil }

// find returns at least one process, or an error that wraps proc.ErrNotRunning
// if there is simply none. A someAbsent comes with those that there are.
func (p *process) find(ctx context.Context) ([]proc.Process, error) {
	switch {
	case p.own != nil:
		pid, err := p.own(ctx)
		if err != nil {
			return nil, err
		}
		found, err := proc.Find(pid)
		return []proc.Process{found}, err
	case p.Unit != "":
		return p.Unit.processes(ctx)
	case p.Container != nil:
		return p.Container.processes(ctx)
	case p.Pidfile != "":
		found, err := proc.FromPidfile(string(p.Pidfile))
		return []proc.Process{found}, err
	case p.Match != nil:
		return proc.ByPattern(p.Match)
	}
	return proc.ByName(p.Name)
}

// listProcesses names the first few.
func listProcesses(processes []proc.Process) string {
	const most = 8
	var names []string
	for _, p := range processes[:min(len(processes), most)] {
		names = append(names, p.String())
	}
	if len(processes) > most {
		names = append(names, fmt.Sprintf("and %d more", len(processes)-most))
	}
	return strings.Join(names, ", ")
}
