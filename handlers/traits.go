package handlers

import "time"

// Declarer says how the agent should treat it.
type Declarer interface {
	// Traits is called once, after Check.
	Traits() Traits
}

// Traits place a handler in the plan. The zero value suits most types: the OS stands
// still for the handler, and it runs again if one that it `needs` does.
type Traits struct {
	// Saves marks a checkpoint. It runs again if the job has had time to work on
	// after a long warning, and it matters how the targets of its Action end.
	// `spot-agent save` calls its Run, with the reason event.Save.
	Saves bool
	// Every has the daemon call Run on a timer too, with the reason event.Periodic.
	// An event cuts such a run, and may call Run before it has returned. The timer
	// itself starts none until it has. An ask that would end the job is a mistake, unless
	// the handler Saves and has Files: then the run is Turn.Unasked.
	Every time.Duration
	// Delay is how long after the start of its turn Run is called.
	Delay time.Duration
	// DefaultReserve is its `reserve` if the config gives none.
	DefaultReserve time.Duration
	// Last has it wait for all others, unless the config gives it `after` or `needs`.
	// It runs again if any of them does.
	Last bool
	// Once says that it never runs twice in one event.
	Once bool
	// OnlyAsks says that nothing but its Action's ask needs undoing, so no resume is
	// owed unless that went out.
	OnlyAsks bool
	// CleanSkip says the same of a Run that ends skipped.
	CleanSkip bool
	// NoHold lets a shutdown go on beside it. See also Turn.ReleaseOS.
	NoHold bool
	// Near the power cut, the agent stops the services that no unfinished handler uses.
	// It keeps these systemd Units, whatever writes these Files and folders and, with
	// Servers, whatever listens on a port.
	Units, Files []string
	Servers      bool
	// Caution is shown before a rehearsal.
	Caution string
}
