//go:build vm

package vm

import (
	"fmt"
	"strings"
	"time"

	"spot-agent/test/vm/cuts/work"
)

// kind is a way in which the agent protects a workload. It is the name of the workload and of its handler too.
type kind string

const (
	askedJob   kind = "asked-job"
	watchedJob kind = "watched-job"
	frozenJob  kind = "frozen-job"
	plainJob   kind = "plain-job"

	askedService   kind = "asked-service"
	watchedService kind = "watched-service"
	// stoppedService makes its own save durable on SIGTERM, and its handler only stops it.
	stoppedService kind = "stopped-service"
	// stoppedCheckpoint saves on SIGTERM too, and leaves the sync to its handler.
	stoppedCheckpoint kind = "stopped-checkpoint"
	// flushedService has no handler but a flush.
	flushedService kind = "flushed-service"
)

var (
	jobKinds     = []kind{askedJob, frozenJob, watchedJob, plainJob}
	serviceKinds = []kind{flushedService, askedService, watchedService, stoppedService, stoppedCheckpoint}
)

// hookName is a handler with a command and no workload.
const hookName = "hook"

type workload struct {
	kind    kind
	layout  work.Layout
	uploads bool
	every   time.Duration
}

func (w workload) name() string   { return string(w.kind) }
func (w workload) folder() string { return "/data/" + w.name() }
func (w workload) isJob() bool    { return strings.HasSuffix(w.name(), "-job") }
func (w workload) isAsked() bool  { return w.kind == askedJob || w.kind == askedService }
func (w workload) isStopped() bool {
	return w.kind == stoppedService || w.kind == stoppedCheckpoint
}

// flags are the worker's.
func (w workload) flags() string {
	flags := fmt.Sprintf("-name %s -layout %s", w.name(), w.layout)
	switch w.kind {
	case plainJob:
		flags += fmt.Sprint(" -save-every ", work.PartSteps)
	case watchedJob, watchedService, flushedService:
		flags += " -save-every 6"
	case stoppedCheckpoint:
		flags += " -save-every 6 -save-on-term"
	case stoppedService:
		flags += " -save-on-term -sync"
	}
	return flags
}

// handler is its item in the config.
func (w workload) handler() string {
	unit, evidence := "{unit: worker@"+w.name()+".service}", w.folder()+"/"+work.SavePrefix+"*/"+work.DoneFile
	if w.layout == work.Renamed {
		evidence = w.folder() + "/" + work.StateFile
	}
	keys := []string{"name: " + w.name()}
	switch {
	case w.isJob():
		keys = append(keys, "type: job", "dir: "+w.folder(), "run: [/usr/bin/worker, "+strings.ReplaceAll(w.flags(), " ", ", ")+"]",
			"on_exit: [/usr/bin/worker, -on-exit, -name, "+w.name()+"]")
	case w.kind == flushedService:
		keys = append(keys, "type: flush")
	case w.kind != stoppedService:
		keys = append(keys, "type: checkpoint", "path: "+w.folder())
	}
	switch w.kind {
	case askedService:
		keys = append(keys, "process: "+unit)
		fallthrough
	case askedJob:
		keys = append(keys, "signal: SIGUSR1", "until: {file: '"+evidence+"'}")
	case watchedJob, watchedService:
		keys = append(keys, "watch: "+evidence)
	case frozenJob:
		keys = append(keys, "freeze: true")
	case stoppedService, stoppedCheckpoint:
		keys = append(keys, "stop: "+unit)
	}
	if w.uploads {
		keys = append(keys, "upload: file:///mnt/store/"+w.name(), "restore: true")
	}
	if w.every > 0 {
		keys = append(keys, "every: "+w.every.String())
	}
	return "  - " + strings.Join(keys, "\n    ") + "\n"
}

func (s seedPlan) config() string {
	config := "console: " + work.Port + "\n"
	if s.longNotice {
		config += "notice: 120s\n"
	}
	config += "handlers:\n"
	for _, w := range s.workloads {
		config += w.handler()
	}
	if s.hasHook {
		config += "  - name: " + hookName + "\n    command: [/usr/bin/worker, -receipt]\n"
	}
	return config
}

func (s seedPlan) services() (units []string) {
	for _, w := range s.workloads {
		if !w.isJob() {
			units = append(units, "worker@"+w.name()+".service")
		}
	}
	return units
}

// files has what the seed adds to a fresh disk, by path.
func (s seedPlan) files() map[string]string {
	files := map[string]string{"/etc/spot-agent/config.yaml": s.config()}
	for _, w := range s.workloads {
		files["/etc/spot-agent/"+w.name()+".flags"] = "FLAGS=" + w.flags() + "\n"
	}
	if s.bootsCold {
		files["/etc/systemd/system/shutdown-mark.service.d/workers.conf"] = "[Unit]\nWants=" + strings.Join(s.services(), " ") + "\n"
	}
	return files
}
