// Package model is a seeded model test of checkpoints. Several VMs work, save, restore, roll back,
// prune, stall and die at random on one prefix, while an oracle judges every result and every write.
//
// The VMs run in a synctest bubble. Each request waits until the schedule lets it through to the
// real store, and a month passes at no cost. A run that fails prints its steps and the command that
// repeats it:
//
//	go test ./test/model -seed 17 -seeds 1
//
// The seed decides the schedule, the files and the IDs. Go's scheduler decides which files share a
// pack, and on rare occasions that changes a run. Add -count 3 if a failure does not repeat.
package model
