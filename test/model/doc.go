// Package model is a seeded model test of checkpoints. Several VMs work, save, restore, roll back,
// prune, stall and die at random on one prefix, while an oracle judges every result and every write.
//
// The VMs run in a synctest bubble. Each request waits until the schedule lets it through to the
// real store, and a month passes at no cost. The seed decides every choice of the schedule. It does
// not decide which small files share a pack, so a failure can take a few runs to repeat:
//
//	go test ./test/model -seed 17 -seeds 1 -count 10
package model
