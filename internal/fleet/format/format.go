// Package format is what VMs leave in the store of `report_to`: reports of events, notes of
// boots, and their names.
//
// Nothing there is overwritten. A report or a note that has changed is stored again under a
// higher revision, so a request that arrives late undoes nothing, and a VM needs only the
// right to create objects.
package format

import (
	"time"

	"spot-agent/event"
)

// Origin says where a report or a note comes from.
type Origin struct {
	// VM describes the machine.
	VM VM `json:"vm"`
	// Boot is the same for all that one boot sends.
	Boot string `json:"boot"`
	// AgentVersion and Config say what was running.
	AgentVersion string `json:"agent_version"`
	Config       Config `json:"config"`
}

// VM lacks what the metadata server has not given. Its Name is then the host's.
type VM struct {
	event.Instance
	// Image is the boot image's full name, as in projects/debian-cloud/global/images/debian-12-bookworm-v20260101.
	Image string `json:"image,omitempty"`
	// MachineType is as in n2-standard-8.
	MachineType string `json:"machine_type,omitempty"`
	// Group is the name of its managed instance group.
	Group string `json:"group,omitempty"`
}

// Config is the one in force.
type Config struct {
	// Hash covers the files and the attribute spot-agent-config. It leaves out the values of `${attr:NAME}`, which may
	// differ for each VM of a group.
	Hash string `json:"hash"`
	// Problem is the first reason why the VM does not run the config that it was given.
	Problem string `json:"problem,omitempty"`
	// Fallback is `last-good`, `partial` or `flush` if the agent started on a broken config. With a Problem and no
	// Fallback, a reload was refused, and the plan from before runs.
	Fallback string `json:"fallback,omitempty"`
	// DryRun says that no handler runs.
	DryRun bool `json:"dry_run,omitempty"`
	// ChangeWaits, in a note, says that the VM has a newer config, which waits for a job to end.
	ChangeWaits bool `json:"change_waits,omitempty"`
}

// Report is one event, as far as it had come. Its times in milliseconds count from NoticedAt.
type Report struct {
	Origin
	// ID, Reason, Rehearsal and NoticedAt are as in the VM's own report.
	ID        string       `json:"id"`
	Reason    event.Reason `json:"reason"`
	Rehearsal bool         `json:"rehearsal,omitempty"`
	NoticedAt time.Time    `json:"noticed_at"`
	// DueMS is when the handlers start, and DeadlineMS when they must have ended.
	DueMS      event.Millis `json:"due_ms"`
	DeadlineMS event.Millis `json:"deadline_ms"`
	// Ended says that every handler got its result in time. If it is still false after the deadline, the VM was cut
	// half way, unless only flushes lack a result.
	Ended bool `json:"ended"`
	// Closed is empty unless an agent has run on the VM after the event.
	Closed event.Closure `json:"closed,omitempty"`
	// Handlers has the latest turn of each handler.
	Handlers []Handler `json:"handlers"`
}

// Handler is one handler's latest turn in an event.
type Handler struct {
	// Name, Type, Started, StartMS and EndMS are as in the VM's own report.
	Name    string       `json:"name"`
	Type    string       `json:"type"`
	Started bool         `json:"started"`
	StartMS event.Millis `json:"start_ms"`
	EndMS   event.Millis `json:"end_ms"`
	// CutMS is when it would have been cut. It is set once a handler that started has ended.
	CutMS event.Millis `json:"cut_ms,omitempty"`
	// Result is empty while it has none.
	Result event.Result `json:"result"`
	// Cause explains any result but ok, in the agent's words and none of a command's.
	Cause string `json:"cause,omitempty"`
	// Saves says that it is a checkpoint or a job, and had work to save in this event.
	Saves bool `json:"saves,omitempty"`
	// AtRiskMS is how long that work had gone unsaved when the handlers were due, if that is known.
	AtRiskMS *event.Millis `json:"at_risk_ms,omitempty"`
	// Resume is the result of its resume.
	Resume event.Result `json:"resume,omitempty"`
	// Earlier has the start and the result of an earlier turn that was ok or unconfirmed, if a checkpoint was taken again.
	Earlier *EarlierSave `json:"earlier,omitempty"`
}

// EarlierSave is the latest of a handler's best turns before its last.
type EarlierSave struct {
	// StartMS is when that turn started.
	StartMS event.Millis `json:"start_ms"`
	// Result is ok or unconfirmed.
	Result event.Result `json:"result"`
}

// Heartbeat is the longest time between two notes of an agent that runs.
const Heartbeat = time.Hour

// Note says that an agent has run in one boot. It is sent at the start, when anything
// in it changes, at each Heartbeat, and when the agent is stopped outside an event.
type Note struct {
	Origin
	// BootedAt is when the boot's first agent started, and WrittenAt when this note was written.
	BootedAt  time.Time `json:"booted_at"`
	WrittenAt time.Time `json:"written_at"`
	// ConfigSince is when this agent began to run the config with that hash.
	ConfigSince time.Time `json:"config_since"`
	// AnnouncedAt is when the boot last had notice of maintenance ahead of its time. That event's
	// report is stored under this time, which may be days before the VM is taken.
	AnnouncedAt time.Time `json:"announced_at,omitzero"`
	// Stopped says that the agent has exited while the VM was staying, so nothing protects it.
	Stopped bool `json:"stopped,omitempty"`
	// Blind says why the agent would not see a notice.
	Blind string `json:"blind,omitempty"`
	// Handlers names those of the plan.
	Handlers []string `json:"handlers"`
	// Saves has each checkpoint and running job, and Jobs each job that this boot has had.
	Saves []Save `json:"saves,omitempty"`
	Jobs  []Job  `json:"jobs,omitempty"`
}

// Save is a checkpoint, or a job that is running.
type Save struct {
	// Handler is its name.
	Handler string `json:"handler"`
	// UnsavedSince is its last good checkpoint or, if that is later, the boot or the job's start.
	UnsavedSince time.Time `json:"unsaved_since"`
}

// Job is one as this VM has it.
type Job struct {
	// Name is the job's.
	Name string `json:"name"`
	// Upload is its store's URL, with no variable left in it. Jobs of one name and Upload are the same job.
	Upload string `json:"upload,omitempty"`
	// State is as in `job list`, and Since is when that began.
	State string    `json:"state"`
	Since time.Time `json:"since,omitzero"`
	// ExitStatus is set once it has finished. Preemptions counts those that it has survived.
	ExitStatus  *int `json:"exit_status,omitempty"`
	Preemptions int  `json:"preemptions"`
}
