package freeze

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job/jobdir"
)

const lastPIDFile = "/proc/sys/kernel/ns_last_pid"

// dump is one call of Dump.
type dump struct {
	*Freezer
	ctx context.Context
	// leaving ends once the VM is known to go, which may be in the middle of a dump.
	leaving context.Context
	began   time.Time

	draft  *jobdir.Dir
	packer *packer
	// runsOn says that criu was told to leave the job running.
	runsOn, keepsConnections bool
	result                   Result
	isCommitted              bool
}

// Dump makes a durable image. If leaving has ended by then, the job ends with it. Otherwise the job
// runs on, as it does after any error.
func (f *Freezer) Dump(ctx, leaving context.Context) (Result, error) {
	d := &dump{Freezer: f, ctx: ctx, leaving: leaving, began: time.Now()}
	defer f.sweepCopies()
	defer f.sweepPacks()
	err := d.run()
	if errors.Is(err, errGaveWay) {
		err = d.run()
	}
	if d.isCommitted {
		return d.result, nil
	}
	f.discard(jobdir.Draft)
	// With no processes to come back, the job goes on from its folder as it is saved now, or starts over in its first.
	if leaving.Err() != nil && f.image != nil && !f.HasProcesses() && f.mayHaveSavedItself() {
		_ = f.dir.Rename(jobdir.Image, jobdir.Previous)
		f.image = nil
		f.Tidy()
	}
	return Result{}, err
}

func (d *dump) run() error {
	if err := d.checkWhole(); err != nil {
		return err
	}
	// A `git clean` may have taken the last image away.
	if !d.dir.IsInPlace() {
		if err := errors.Join(d.dir.Close(), d.openDir()); err != nil {
			return err
		}
		_ = hide(d.dir.Path) // only a `find .` minds
	}
	before := d.survey()
	if d.leaving.Err() == nil {
		ahead, cancel := d.untilLeaving()
		defer cancel()
		if _, err := d.list(ahead, &image{}, before.written, copyAhead); errors.Is(err, errNoRoom) && d.leaving.Err() == nil {
			return err
		}
		d.began = time.Now()
	}
	// An old criu cannot keep connections, and the job may have opened another by now.
	if d.keepsConnections = before.inner > 0 && before.outer == 0; d.keepsConnections {
		if err := d.try(); err == nil || d.isCommitted || d.ctx.Err() != nil {
			return err
		}
		d.keepsConnections = false
	}
	return d.try()
}

func (d *dump) untilLeaving() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(d.ctx)
	stop := context.AfterFunc(d.leaving, cancel)
	return ctx, func() { stop(); cancel() }
}

func (d *dump) try() (err error) {
	if d.draft, err = d.newDraft(); err != nil {
		return err
	}
	defer d.draft.Close()
	flags := []string{"-t", strconv.Itoa(d.root), "--skip-in-flight", "--link-remap", "--ghost-limit", "1G"}
	if d.runsOn = d.leaving.Err() == nil; d.runsOn {
		flags = append(flags, "--leave-running")
	}
	dumping, cancel := context.WithCancel(d.ctx)
	var following sync.WaitGroup
	stop := func() { cancel(); following.Wait() }
	defer stop()
	following.Go(func() {
		d.packer = newPacker(d.dir, d.draft, d.image)
		d.packer.follow(dumping)
	})
	return d.runCriu(d.ctx, call{verb: "dump", images: d.draft, flags: flags, keepsConnections: d.keepsConnections, step: "post-dump", hook: func() error {
		stop()
		return d.complete()
	}})
}

// complete runs while the job is dumped and still alive. criu ends it only if this succeeds.
func (d *dump) complete() (err error) {
	held := d.survey()
	if d.keepsConnections && held.outer > 0 {
		return errors.New("the job has opened a connection")
	} else if hasOuterStream(held.sockets) {
		return errors.New(usesLocalService)
	}
	im := d.newImage()
	im.Processes = &processes{Root: d.root, Output: d.pipes, KeepsConnections: d.keepsConnections, Machine: thisMachine(), Held: slices.Collect(maps.Values(held.files))}
	lastPID, _ := os.ReadFile(lastPIDFile)
	im.Processes.LastPID, _ = strconv.Atoi(strings.TrimSpace(string(lastPID)))
	if im.Processes.Packs, err = d.packer.finish(); err != nil {
		return err
	}
	if err := d.packPrivate(d.draft); err != nil {
		return err
	}
	if im.Outside, err = d.listOutside(held.outside); err != nil {
		return err
	}
	disks, err := d.listFolder(im, held)
	if err != nil {
		return err
	}
	result := Result{Processes: held.processes - 1} // the shell at the top is the agent's
	if !d.keepsConnections {
		result.Connections = held.inner + held.outer
	}
	for _, file := range im.Outside {
		if file.IsWritten {
			result.Outside = append(result.Outside, string(file.Path))
		}
	}
	synced := make(chan error, 1)
	go func() {
		synced <- durable.Sync(durable.Holding(append(append(disks, d.Folder), result.Outside...)), nil)
	}()
	names, err := d.draft.Names()
	if err == nil {
		im.Processes.Parts, err = describeParts(context.Background(), d.draft, names)
	}
	if err = errors.Join(err, <-synced); err != nil {
		return err
	}
	im.Processes.Bytes, result.NewBytes = d.packer.size(), d.packer.written
	for _, part := range im.Processes.Parts {
		im.Processes.Bytes, result.NewBytes = im.Processes.Bytes+part.Size, result.NewBytes+part.Size
	}
	if !d.dir.IsInPlace() {
		return errors.New(d.dir.Path + " was moved during the dump")
	} else if err := d.commit(d.draft, im); err != nil {
		return err
	}
	result.Bytes, result.Took = im.Processes.Bytes, time.Since(d.began)
	if result.IsFinal = d.leaving.Err() != nil; result.IsFinal && d.runsOn {
		d.kill()
	}
	d.result, d.isCommitted = result, true
	return nil
}

// listFolder makes copies only for a job that runs on, and gives those up if a notice comes.
func (d *dump) listFolder(im *image, held survey) (mounts []string, err error) {
	if d.leaving.Err() == nil {
		copying, cancel := d.untilLeaving()
		defer cancel()
		if mounts, err = d.list(copying, im, held.written, copyAll); err == nil || d.leaving.Err() == nil {
			im.RanOn = true
			return mounts, err
		}
	}
	mounts, err = d.list(d.ctx, im, held.written, copyNone)
	if d.runsOn && slices.ContainsFunc(im.Files, func(f file) bool { return strings.HasPrefix(path.Base(string(f.Path)), "link_remap.") }) {
		return nil, errGaveWay
	}
	return mounts, err
}

// errGaveWay ends a dump between events that cannot serve for a notice. criu has given a deleted
// file a second name, which it removes again unless it ends the job itself.
var errGaveWay = errors.New("the dump gave way to a notice")
