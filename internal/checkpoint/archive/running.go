package archive

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/proc"
)

// leftoversQuietTime is how long they must have been still. A job between two files of a save may have none open.
const leftoversQuietTime = 3 * time.Second

func bootTime() time.Time { return time.Now().Add(-proc.SinceBoot()) }

func awaitQuiet(ctx context.Context, lastChange time.Time) error {
	return async.Sleep(ctx, min(leftoversQuietTime, time.Until(lastChange.Add(leftoversQuietTime))))
}

// signOfJob says why the leftovers may be a save that is still under way, or returns "".
// If nothing in Path was written in this boot they cannot be, whoever has it open.
func (r *restore) signOfJob(ctx context.Context) (string, error) {
	if err := r.local.CheckNotInUse(r.allButLeftovers()); err != nil {
		return err.Error(), nil //nolint:nilerr // nor are they moved if it cannot tell
	}
	var lastChange int64
	for _, e := range r.leftoversIn(r.local) {
		lastChange = max(lastChange, e.Changed)
	}
	boot := r.bootTime()
	// Either time can be later with no write: one may be set ahead, and a chown moves the other.
	wasWritten := func(e index.Entry) bool { return e.Modified.After(boot) && e.Changed > boot.UnixNano() }
	if lastChange < boot.UnixNano() && !slices.ContainsFunc(r.local.Entries, wasWritten) {
		return "", nil
	}
	if sign := r.findWorker(); sign != "" {
		return sign, nil
	}
	if err := r.awaitQuiet(ctx, time.Unix(0, lastChange)); err != nil {
		return "", err
	}
	if err := r.checkLeftoversStill(ctx); err != nil {
		return err.Error(), ctx.Err()
	}
	return "", nil
}

func (r *restore) leftoversIn(t *tree.Tree) []*index.Entry {
	return index.Select(t.Entries, func(e *index.Entry) bool { return r.leftovers.covers(e.Path) })
}

func (r *restore) allButLeftovers() map[string]bool {
	stays := make(map[string]bool, len(r.local.Entries))
	for i := range r.local.Entries {
		stays[r.local.Entries[i].Path] = !r.leftovers.covers(r.local.Entries[i].Path)
	}
	return stays
}

// checkLeftoversStill looks at them again.
func (r *restore) checkLeftoversStill(ctx context.Context) error {
	now, err := r.scanIfPresent(ctx)
	if err != nil {
		return err
	} else if now != nil {
		defer now.Close()
	}
	if now == nil || !slices.EqualFunc(r.leftoversIn(r.local), r.leftoversIn(now), func(a, b *index.Entry) bool { return a.Stamp == b.Stamp }) {
		return fmt.Errorf("%s is %w, and was changed during the restore", r.Path, tree.ErrInUse)
	}
	return r.local.CheckNotInUse(r.allButLeftovers())
}

type fileID struct{ device, inode uint64 }

// findWorker describes a process that works in Path, writes to it, or was started with its name.
// Those that started this one do not count, since they are waiting for it.
func (r *restore) findWorker() string {
	inPath := make(map[fileID]bool, len(r.local.Entries))
	for i := range r.local.Entries {
		inPath[fileID{r.local.Entries[i].Device, r.local.Entries[i].Inode}] = true
	}
	leadsIntoPath := func(link string) bool {
		var stat unix.Statx_t
		// DONT_SYNC, or a file on a dead mount would hold the restore up for good.
		return unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) == nil &&
			inPath[fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}]
	}
	processes, _ := procfs.AllProcs() // the check for use has just read them
	waiting := selfAndAncestors()
	for _, p := range processes {
		if waiting[p.PID] {
			continue
		}
		descriptors, _ := p.FileDescriptors()
		writes := func(fd uintptr) bool {
			link := fmt.Sprintf("/proc/%d/fd/%d", p.PID, fd)
			info, err := os.Lstat(link)
			return err == nil && info.Mode()&0o200 != 0 && leadsIntoPath(link)
		}
		var does string
		switch {
		case slices.ContainsFunc(descriptors, writes):
			does = "writes to"
		case leadsIntoPath(fmt.Sprintf("/proc/%d/cwd", p.PID)):
			does = "works in"
		case r.isNamedBy(p):
			does = "was started with"
		default:
			continue
		}
		program, _ := p.Comm()
		return fmt.Sprintf("process %d (%s) %s %s", p.PID, program, does, r.Path)
	}
	return ""
}

// isNamedBy reports whether an argument is Path, a folder in it or a leftover, as in --output_dir=out.
func (r *restore) isNamedBy(p procfs.Proc) bool {
	args, _ := p.CmdLine()
	cwd, _ := p.Cwd()
	return slices.ContainsFunc(args, func(arg string) bool {
		if arg = arg[strings.IndexByte(arg, '=')+1:]; !filepath.IsAbs(arg) {
			arg = filepath.Join(cwd, arg)
		}
		return slices.ContainsFunc([]string{r.Path, r.local.Top.Real}, func(top string) bool {
			name, err := filepath.Rel(top, arg)
			return err == nil && filepath.IsLocal(name) && (r.local.Folder(name) != nil || r.leftovers.covers(name))
		})
	})
}

func selfAndAncestors() map[int]bool {
	found := map[int]bool{}
	for pid := os.Getpid(); pid != 0 && !found[pid]; {
		found[pid] = true
		if p, err := procfs.NewProc(pid); err == nil {
			stat, _ := p.Stat()
			pid = stat.PPID
		}
	}
	return found
}
