package fakebus

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const systemdName = "org.freedesktop.systemd1"

// goal is what each shutdown is to reach.
const goal = "reboot.target"

// Unit is a unit of the fake systemd.
type Unit struct {
	State   string // its ActiveState
	MainPID uint32
	// ConsistsOf lists the units that stop with it, Before those that stop ahead of it.
	ConsistsOf, Before []string
	// Slow leaves it "deactivating" once stopped, until the test sets it again.
	Slow bool
	// Result and ExitStatus say how it ends. Any Result makes it "failed".
	Result     string
	ExitStatus int32

	job string
}

type systemd struct {
	// shutdownJob is the start job of shutdown.target, or 0.
	shutdownJob uint32
	shutdowns   uint32
	units       map[string]*Unit
	history     []string
}

// SetUnit adds or replaces a unit.
func (b *Bus) SetUnit(name string, unit Unit) {
	b.locked(func() { b.systemd.units[name] = &unit })
}

// Bypass begins a shutdown behind logind's back. From then on a stop job waits
// for ever, as it does behind the guard, unless it is told to ignore its order.
// A second call begins another shutdown, as after one that was cancelled.
func (b *Bus) Bypass() {
	b.locked(func() {
		b.systemd.shutdowns++
		b.systemd.shutdownJob = b.systemd.shutdowns
	})
}

// History lists what was done to units, such as "stop a.service", in order.
func (b *Bus) History() (history []string) {
	b.locked(func() { history = slices.Clone(b.systemd.history) })
	return history
}

func (b *Bus) callSystemd(object dbus.ObjectPath, member string, args []any) (result any, failure string) {
	const job = dbus.ObjectPath("/job")
	s := &b.systemd
	switch member {
	case "Get":
		return s.properties(object)[args[1].(string)], ""
	case "GetAll":
		return s.properties(object), ""
	case "ListUnitsByNames":
		var states []systemdbus.UnitStatus
		for _, name := range args[0].([]string) {
			state := systemdbus.UnitStatus{Name: name, LoadState: "not-found", ActiveState: "inactive", Path: "/", JobPath: "/"}
			if unit := s.units[name]; unit != nil {
				state.LoadState, state.ActiveState, state.JobType = "loaded", unit.State, unit.job
			} else if name == "shutdown.target" && s.shutdownJob != 0 {
				state.LoadState, state.JobType, state.JobId = "loaded", "start", s.shutdownJob
			}
			states = append(states, state)
		}
		return states, ""
	case "ListJobs":
		jobs := []systemdbus.JobStatus{}
		if s.shutdownJob != 0 {
			jobs = append(jobs, systemdbus.JobStatus{Id: s.shutdownJob, Unit: goal, JobType: "start", JobPath: "/", UnitPath: "/"})
		}
		return jobs, ""
	case "ClearJobs":
		for _, unit := range s.units {
			unit.job = ""
		}
		s.shutdownJob, s.history = 0, append(s.history, "clear")
		return nil, ""
	}
	name := args[0].(string)
	unit := s.units[name]
	switch {
	case member == "StartUnit" && name == goal:
		s.shutdowns++
		s.shutdownJob, s.history = cmp.Or(s.shutdownJob, s.shutdowns), append(s.history, fmt.Sprint(goal, " ", args[1]))
	case unit == nil:
		return nil, "Unit " + name + " not loaded."
	case member == "StopUnit" && args[1] == "ignore-dependencies":
		s.stop(name)
	case member == "StopUnit":
		for _, part := range append([]string{name}, unit.ConsistsOf...) {
			if s.units[part].job = "stop"; s.shutdownJob == 0 {
				s.stop(part)
			}
		}
	case member == "StartUnit":
		unit.State, unit.job = "active", ""
		s.history = append(s.history, "start "+name)
		go b.locked(func() { b.emit(systemdName, systemdName+".Manager", "JobRemoved", uint32(1), job, name, "done") })
	case member == "KillUnit":
		unit.State, unit.job = "failed", ""
		s.history = append(s.history, "kill "+name)
		return nil, ""
	default:
		return nil, "unknown method " + member
	}
	return job, ""
}

func (s *systemd) stop(name string) {
	unit := s.units[name]
	if unit.State != "active" {
		return
	}
	s.history = append(s.history, "stop "+name)
	switch {
	case unit.Slow:
		unit.State, unit.job = "deactivating", "stop"
	case unit.Result != "":
		unit.State, unit.job = "failed", ""
	default:
		unit.State, unit.job = "inactive", ""
	}
}

func (s *systemd) properties(object dbus.ObjectPath) map[string]dbus.Variant {
	id, unit := "", &Unit{State: "inactive"}
	for name, candidate := range s.units {
		if systemdbus.PathBusEscape(name) == path.Base(string(object)) {
			id, unit = name, candidate
		}
	}
	systemState := "running"
	if s.shutdownJob != 0 {
		systemState = "stopping"
	}
	return map[string]dbus.Variant{
		"SystemState":    dbus.MakeVariant(systemState),
		"Id":             dbus.MakeVariant(id),
		"ActiveState":    dbus.MakeVariant(unit.State),
		"UnitFileState":  dbus.MakeVariant("enabled"),
		"MainPID":        dbus.MakeVariant(unit.MainPID),
		"ConsistsOf":     dbus.MakeVariant(unit.ConsistsOf),
		"Before":         dbus.MakeVariant(unit.Before),
		"Result":         dbus.MakeVariant(unit.Result),
		"ExecMainStatus": dbus.MakeVariant(unit.ExitStatus),
	}
}
