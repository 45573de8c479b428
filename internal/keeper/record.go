package keeper

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc"
)

// noteStart comes before each start, so that the record has it even if the power goes at once.
func (k *keeper) noteStart() error {
	record, holder := k.record, cmp.Or(k.state.Holder, rand.Text())
	// With no word of why it left off, a job that comes to another boot has lost its VM with no notice.
	if left := k.ownDir().Left(); hasPreemption(left) || len(left) == 0 && record.Starts > 0 && (record.Holder != holder || record.Boot != proc.BootID()) {
		record.Preemptions++
	}
	record.BeganAnew = record.BeganAnew || k.Job.Freeze && record.Starts > 0 && !freeze.CanGoBack(k.ownDir())
	record.Starts++
	record.Holder, record.VM, record.Boot = holder, k.vm.Name, proc.BootID()
	record.Upload = string(k.Job.Saver.Upload)
	k.mu.Lock()
	requests := k.state.Requests
	k.mu.Unlock()
	for _, file := range requests {
		moveRequestAside(file)
	}
	if origin := k.Orders.Origin; origin != nil {
		if err := k.ownDir().SetOrigin(*origin); err != nil {
			return err
		}
	}
	if err := k.setRecord(record); err != nil {
		return err
	}
	// Only now: after a cut, a VM that is a holder and finds another in the record takes itself for replaced.
	k.change(true, func(s *job.State) {
		s.Holder, s.IsUnsaved, s.OwesEnd, s.Requests, s.Restarts = holder, true, false, nil, record.Starts-1
	})
	k.ownDir().ClearLeft()
	k.changeOrders(func(o *job.Orders) { *o = job.Orders{IsStopped: o.IsStopped} })
	return nil
}

func hasPreemption(left []string) bool {
	return slices.Contains(left, string(event.Preemption)) || slices.Contains(left, string(event.Maintenance))
}

// moveRequestAside is for a file such as STOP. The job would find it, and exit at once as if it had finished.
func moveRequestAside(file string) {
	if folder, err := confine.Resolve(filepath.Dir(file)+"/", confine.Write|confine.Enter); err == nil {
		defer folder.Close()
		name := filepath.Base(file)
		_ = os.Rename(filepath.Join(folder.Pinned(), name), filepath.Join(folder.Pinned(), tree.AsideName+"."+name)) // a `resume` may have removed it
	}
}

func (k *keeper) setRecord(record jobdir.Record) error {
	k.inFolder.Lock()
	defer k.inFolder.Unlock()
	k.mendDir()
	if !k.dir.IsInPlace() {
		return fmt.Errorf("%s has gone", k.dir.Path)
	} else if err := k.dir.SetRecord(record); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.record, k.state.Preemptions = record, record.Preemptions
	return nil
}

// ownDir returns the agent's folder in the job's.
func (k *keeper) ownDir() *jobdir.Dir {
	k.inFolder.Lock()
	defer k.inFolder.Unlock()
	k.mendDir()
	return k.dir
}

// mendDir makes it again if the job has cleaned it away, as `git clean` does.
func (k *keeper) mendDir() {
	k.mu.Lock()
	record := k.record
	k.mu.Unlock()
	if record.Starts == 0 || k.dir.HasRecord() {
		return
	}
	dir, err := jobdir.Create(k.Job.Folder(), k.Job.Name())
	if err == nil {
		k.dir, err = dir, dir.SetRecord(record)
	}
	if err != nil {
		k.Log.WithError(err).Error("the agent's folder in the job's has gone, and cannot be made again")
	}
}
