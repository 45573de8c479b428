package daemon

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/record"
	"spot-agent/internal/systemd/manager"
)

// markFile, in runtime_dir, ties the journal's event to one shutdown.
const markFile = "shutdown"

// isCurrent reports whether the journal's event is still the one for a trigger to
// join. With no daemon, nothing has closed an event that the VM outlived. Its age
// alone does not tell, since a reboot has no power cut and may take any time.
func (a *Agent) isCurrent(ctx context.Context, recovered *record.Recovered, preempted func() bool) bool {
	if recovered == nil {
		return false
	}
	report := event.Replay(recovered.Entries)
	if report.Closed != "" {
		return false
	}
	if !a.config.Load().Lapsed(recovered.Noticed.Add(report.Deadline.Sub(report.NoticedAt))) {
		return true
	}
	// Past its deadline an event starts nothing, so what is still owed needs a new one.
	return report.Ended && a.isMarked(ctx, report.ID) && (report.Reason == event.Preemption || !preempted())
}

// markShutdown notes which shutdown the current event belongs to, if systemd has begun one.
func (a *Agent) markShutdown(ctx context.Context) {
	state, _ := a.engine.State()
	if !a.hold.Begun() || !isGoing(state) {
		return
	}
	job, err := ask(ctx, a.system, (*manager.Manager).ShutdownJob)
	if job != 0 {
		err = writeMark(string(a.config.Load().RuntimeDir), state.Report.ID, job)
	}
	if err != nil {
		a.log.WithError(err).Warn("cannot note this shutdown: a trigger late in it would run the handlers again")
	}
}

func writeMark(runtimeDir, eventID string, job uint32) error {
	folder, err := confine.Resolve(runtimeDir, confine.Write|confine.Enter)
	if err != nil {
		return err
	}
	defer folder.Close()
	// A new file, so that no link in its place leads elsewhere.
	return renameio.WriteFile(filepath.Join(folder.Pinned(), markFile), fmt.Appendln(nil, eventID, job), 0o600, renameio.WithTempDir(folder.Pinned()))
}

// isMarked reports whether the event belongs to the shutdown that is under way.
func (a *Agent) isMarked(ctx context.Context, eventID string) bool {
	mark, err := confine.OpenFile(filepath.Join(string(a.config.Load().RuntimeDir), markFile), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer mark.Close()
	var markedID string
	var markedJob uint32
	if _, err := fmt.Fscan(io.LimitReader(mark, 1<<10), &markedID, &markedJob); err != nil || markedID != eventID {
		return false
	}
	job, _ := ask(ctx, a.system, (*manager.Manager).ShutdownJob)
	return job == markedJob
}
