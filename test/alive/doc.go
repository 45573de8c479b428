// Package alive is a seeded property test of saving a folder that is alive.
//
// A model job saves, rotates, logs, runs tasks and updates a database, beside the real agent and a
// store on loopback. A seed picks the job's habits, the config, and two or three boots in a row. In
// each, faults, kills, the notice and the power cut fall at random moments. The next boot restores
// on a fresh disk or on the same one, and the job carries on.
//
//	go test ./test/alive                    # the quick set
//	make test-alive FIRST=1000 SEEDS=500
//	make test-alive FIRST=1234 SEEDS=1      # one seed, with its story
//
// A seed fixes what is done and when, but not how the processes interleave. One that has failed may
// need several runs to fail again, so a failure prints its whole story.
//
// # What is demanded
//
// The job keeps a journal outside the folder, and each file says which save or step it belongs to.
// The oracle reads only those, the results in the agent's log, and each checkpoint as it is committed.
//
//  1. The job could carry on from every checkpoint, and from the same disk after a restore. The newest
//     save that looks whole by its names is whole, and of one step. No log names an output that is
//     missing or torn. The logs are the start of the real ones, and they, the outputs and the
//     database are all of one moment. There is no STOP file. A restore gives those very bytes.
//  2. Say a save was whole before a run began, and the job did not destroy it during the run. If the
//     run ends by itself or commits anything, with a store that works, that checkpoint and all later
//     ones hold that save or a newer one. An ok also holds all the work from before the run.
//  3. After an ask, ok means that the checkpoint holds a save which the job began during that run.
//  4. With no fault, no run is failed. The job never sees EINTR or SIGCONT, and never stays paused,
//     even if the agent is killed in a pause.
//
// # What is allowed
//
// In these cases no observer could tell, and the promise is only that of a disk which has lost its power.
//
//   - A save broke off, and left a torn file closed. It must be as the disk had it. Nobody had asked for
//     the save, or the agent was killed during the ask, or the ask had already timed out, or the job lived on
//     for longer than the agent watches it.
//   - Shards that are overwritten in place are half of one save and half of the one before, each whole. The
//     same conditions apply.
//   - A save was open for as long as a log is.
//   - The disk was full, but the job made room again by itself before the checkpoint. Or it is the same disk, and
//     no run has looked at it since.
//   - The job deletes its only save before it makes the next, and the config names no file of a save.
//   - The job had ended before a run could see its logs and its database open. One of those that nothing else shows
//     for what it is may go back with a save that is held back. The outputs and the logs called *.log are still of one moment.
//   - An ask is answered by the save with which the job finishes its work, although that had begun before.
//   - The same disk still has a STOP file, because the power went before the event had ended.
//
// A whole save is not owed if the disk was full, or if the job or the ask failed during the run that saw it made.
// Nor is one that the job has deleted for such a save.
//
// # A loaded machine
//
// The oracle compares the order of events. It looks at how long something took only to allow more.
// Load makes runs time out, so that a seed proves less. It fails none. The test prints how often each
// check applied and each allowance was used: with -v, or in `make test-alive`.
package alive
