// Package shutdown turns notices into one event with one deadline, runs the plan
// inside it while it holds the OS, and undoes the plan if the VM is spared. It knows
// no cloud, and never powers off or reboots a machine.
//
// # One notice, from end to end
//
// Say a VM is preempted with 30 s to live, and the config has a checkpoint and a flush.
// Each is a handler, its place in the plan is a step, and one run of it is a turn.
// Points 2 to 7 are notice.go, from top to bottom.
//
//  1. Package watcher sees the key turn (watcher/preempted.go). It makes an event.Notice
//     that is due now and whose cut is in 30 s (watcher/timing.go). The daemon has
//     wired it to Engine.Notify (internal/daemon/daemon.go).
//  2. Notify finds no event under way, so open begins one. Its deadline is the cut less
//     os_reserve: 25 s from now.
//  3. Engine.advance does whatever is due, and sets the engine's one timer for what is
//     due next. Every change to the engine ends with it. Here activeEvent.advance finds
//     the event due, and becomeDue shares the time out: the checkpoint is cut early
//     enough to leave the flush its reserve (plan.go).
//  4. advanceHandlers starts each handler that waits for no other. That is the checkpoint.
//  5. start gives it a turn on a goroutine of its own, outside the lock. plugin.Spec.Run
//     calls the type's Run (handlers/builtin/checkpoint.go), and makes a result of its
//     error or its panic.
//  6. end notes the result. If the timer comes first, it cuts the turn instead, and does
//     not wait for it. Either way the engine advances again, which starts the flush.
//  7. With the last result the event has ended, and the power goes. If the notice is
//     withdrawn instead, closeIfOver closes the event, and the resumes run (resume.go).
//
// Meanwhile the power button has reached logind, which waits for the agent's lock.
// Hold.Begin (hold.go) sends the engine a second notice, which joins the event
// (join.go). It releases the OS when no handler needs it, or at the deadline.
//
// # One lock, and entries
//
// One mutex guards the engine, and no handler's code runs under it. An event changes
// only by emitting an event.Entry (event_log.go). Options.Observe hands each to the
// journal, which outlives a crash of the agent, to the record, which outlives the boot,
// and to the log. A replay of the entries rebuilds the event, which is how a restarted
// agent carries on (recover.go).
//
// # Off that path
//
//   - repeat.go takes a checkpoint again when the job has worked on after a long warning.
//   - periodic.go starts handlers on their timers, and takeover.go lets an event take
//     over from such a run. save.go starts the same runs on request.
//   - rehearse.go runs an event that no notice called for.
package shutdown
