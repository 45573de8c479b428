package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/ui/humanize"
)

// Phase is what a job is at.
type Phase string

// The phases. A keeper is there in those before Stopped.
const (
	// Starting means that the job's folder is being restored, or its processes thawed.
	Starting Phase = "starting"
	// Running means that its command is at work.
	Running Phase = "running"
	// Waiting means that it has ended for an event, and goes on when that is over.
	Waiting Phase = "waiting"
	// Retrying means that it has failed, and is in the pause before a retry.
	Retrying Phase = "retrying"
	// Finishing means that it has ended, and its last upload or `on_exit` is under way.
	Finishing Phase = "finishing"

	// Stopped means that a person or a shutdown has stopped it.
	Stopped Phase = "stopped"
	// Finished means that it has ended for good with status 0.
	Finished Phase = "finished"
	// Failed means that it has ended for good with another status.
	Failed Phase = "failed"
	// Refused means that its restore, thaw or start has failed.
	Refused Phase = "refused"
	// Replaced means that another VM carries it on.
	Replaced Phase = "replaced"
	// New means that it has never run on this VM.
	New Phase = "new"
)

// IsLive reports whether a keeper is at work in this phase.
func (p Phase) IsLive() bool {
	return p == Starting || p == Running || p == Waiting || p == Retrying || p == Finishing
}

// Status is a job on this VM. It is what `job list --json` prints.
type Status struct {
	// Name is the job's, and Phase is its state.
	Name  string `json:"name"`
	Phase Phase  `json:"state"`
	// Since is when that state began, and Detail says why, if that is not plain.
	Since  time.Time `json:"since,omitzero"`
	Detail string    `json:"detail,omitempty"`
	// Preemptions counts those that the job has survived, and Restarts its starts after the first.
	Preemptions int `json:"preemptions"`
	Restarts    int `json:"restarts"`
	// StartedAt is when its unit or `job exec` last began to run it.
	StartedAt time.Time `json:"started_at,omitzero"`
	// LastSave dates the work that a new start would go on from.
	LastSave time.Time `json:"last_save,omitzero"`
	// ExitStatus is set once it has finished.
	ExitStatus *int `json:"exit_status,omitempty"`
}

// SaveAge is for people.
func (s Status) SaveAge() string {
	if s.LastSave.IsZero() {
		return "never"
	}
	return max(0, time.Since(s.LastSave)).Round(time.Second).String() + " ago"
}

// Describe says it all in one line, but for the name.
func (s Status) Describe() string {
	phase := string(s.Phase)
	if s.Detail != "" {
		phase += " (" + s.Detail + ")"
	}
	return fmt.Sprintf("%s; survived %s; last saved %s", phase, humanize.Count(s.Preemptions, "preemption"), s.SaveAge())
}

// AlreadyFinished tells a person why a job was not started.
func (s Status) AlreadyFinished() string {
	how := humanize.Join(", ", s.Since.Local().Format(time.DateTime), s.Detail)
	remedy := "--again would run it anew"
	if s.Phase == Failed {
		remedy = "--retry on `job start` or `job exec` would go on from its last save, and " + remedy
	}
	return humanize.Line(fmt.Sprintf("job %s has already finished (%s), and is not run again; %s", s.Name, how, remedy))
}

const stateVersion, maxStateSize = 1, 1 << 20

// State is what a VM remembers of a job. Only the keeper writes it.
type State struct {
	Version int `json:"version"`
	Status
	// Instance is the VM that it is true of, and Subject the folder and store.
	Instance event.Instance `json:"instance,omitzero"`
	Subject  string         `json:"subject"`
	// Holder is this VM's mark in the job's record.
	Holder string `json:"holder,omitempty"`
	// IsUnsaved says that the job has run since its folder was last saved at rest.
	IsUnsaved bool `json:"unsaved,omitempty"`
	// OwesEnd says that it has finished here, and that the last upload and `on_exit` are still to come.
	OwesEnd bool `json:"owes_end,omitempty"`
	// Requests are the files that an ask has written to stop the job. They go before it starts again.
	Requests []string `json:"requests,omitempty"`
	// The rates are in bytes a second, and 0 until they have been measured.
	DumpRate   float64 `json:"dump_rate,omitempty"`
	UploadRate float64 `json:"upload_rate,omitempty"`
}

// Orders are what a person has told a job on this VM. The keeper clears those that it has carried out.
type Orders struct {
	Version int `json:"version"`
	// Subject is that of the job which they are for. The next one of its name starts with none.
	Subject string `json:"subject,omitempty"`
	// IsStopped keeps it from starting at boot.
	IsStopped bool `json:"stopped,omitempty"`
	// Retry gives a job that has failed another try.
	Retry bool `json:"retry,omitempty"`
	// Again starts the command anew, Force thaws beside changed files, and TakeOver does not give way to another VM.
	Again    bool `json:"again,omitempty"`
	Force    bool `json:"force,omitempty"`
	TakeOver bool `json:"take_over,omitempty"`
	// Origin, from `job run`, is to go into the job's folder once that is restored.
	Origin *jobdir.Origin `json:"origin,omitempty"`
}

// With adds the orders of a command line.
func (o Orders) With(given Orders) Orders {
	o.Retry, o.Again, o.Force, o.TakeOver = o.Retry || given.Retry, o.Again || given.Again, o.Force || given.Force, o.TakeOver || given.TakeOver
	return o
}

// LocalDir holds what this VM knows of the job.
func (j *Job) LocalDir(stateDir string) string {
	return filepath.Join(stateDir, "jobs", strings.ToLower(j.Name()))
}

// Subject is its folder and its store. With others, it is another job.
func (j *Job) Subject() string { return j.Folder() + " " + string(j.Saver.Upload) }

// State leaves out what is known to be of another VM, as in an image, or of another folder or store.
func (j *Job) State(stateDir string, vm event.Instance) (state State) {
	subject := j.Subject()
	err := confine.ReadJSON(filepath.Join(j.LocalDir(stateDir), "state.json"), maxStateSize, &state)
	if err != nil || state.Version != stateVersion || state.Subject != subject || vm.Disowns(state.Instance) {
		state = State{}
	}
	if vm.Known() {
		state.Instance = vm
	}
	state.Version, state.Name, state.Subject, state.Phase = stateVersion, j.Name(), subject, cmp.Or(state.Phase, New)
	return state
}

// SetState waits for the disk only with sync.
func (j *Job) SetState(stateDir string, state State, sync bool) error {
	return writeLocal(filepath.Join(j.LocalDir(stateDir), "state.json"), state, sync)
}

func writeLocal(path string, value any, sync bool) error {
	if err := confine.WriteJSON(path, value, sync); err != nil || !sync {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Orders are none if they cannot be read.
func (j *Job) Orders(stateDir string) (orders Orders) {
	if confine.ReadJSON(filepath.Join(j.LocalDir(stateDir), "orders.json"), maxStateSize, &orders) != nil || orders.Version != stateVersion ||
		orders.Subject != "" && orders.Subject != j.Subject() {
		return Orders{}
	}
	orders.Version, orders.Subject = 0, ""
	return orders
}

// SetOrders is durable.
func (j *Job) SetOrders(stateDir string, orders Orders) error {
	orders.Version, orders.Subject = stateVersion, j.Subject()
	return writeLocal(filepath.Join(j.LocalDir(stateDir), "orders.json"), orders, true)
}

// Forget removes all that this VM remembers of the job.
func (j *Job) Forget(stateDir string) error {
	return errors.Join(os.RemoveAll(j.LocalDir(stateDir)), os.RemoveAll(j.SocketDir()))
}

// Status asks the keeper, and with none goes by what it left.
func (j *Job) Status(ctx context.Context, stateDir string, vm event.Instance) Status {
	if live, err := j.Look(ctx); err == nil {
		return live.Status
	}
	status := j.State(stateDir, vm).Status
	if status.Phase.IsLive() {
		status.Phase, status.Detail = Stopped, "it was cut off while it was "+string(status.Phase)
	}
	return status
}

// Statuses has one for each job.
func (l List) Statuses(ctx context.Context, stateDir string, vm event.Instance) (statuses []Status) {
	for _, j := range l {
		statuses = append(statuses, j.Status(ctx, stateDir, vm))
	}
	return statuses
}
