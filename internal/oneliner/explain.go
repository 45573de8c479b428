package oneliner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/ui/humanize"
)

// Explain says what will happen to the job.
func Explain(ctx context.Context, out io.Writer, j *job.Job) {
	say := func(label, format string, args ...any) {
		fmt.Fprintf(out, "  %-16s %s\n", label, humanize.Line(fmt.Sprintf(format, args...)))
	}
	fmt.Fprintln(out, humanize.Line(fmt.Sprintf("Job %s runs in %s, as %s.", j.Name(), j.Dir(), cmp.Or(j.User(), "root"))))
	s := &j.Saver
	switch {
	case j.Freeze:
		say("At a preemption", "its processes are frozen to the disk, and then thawed where they left off")
	case j.Signal() != 0:
		say("At a preemption", "it gets %s and is given time to write %s; it is then started again", unix.SignalName(j.Signal()), s.Watch)
	case s.Watch != "":
		say("At a preemption", "its last whole save (%s) is kept; it is then started again", s.Watch)
	default:
		say("At a preemption", "it gets SIGTERM, and its folder is saved. It is then started again, so it must skip work that is done; if it cannot, use --freeze")
	}
	size := "not on this VM yet"
	if t, err := tree.Scan(ctx, j.Folder(), func(name string, isFolder bool) bool {
		return name == tree.JobFolder || s.Exclude.Match(name, isFolder)
	}); err == nil {
		t.Close()
		files, _ := index.Measure(t.Entries)
		size = fmt.Sprintf("%s, %s now", humanize.Count(files, "file"), humanize.Bytes(t.DataSize))
	} else if !errors.Is(err, fs.ErrNotExist) {
		size = err.Error()
	}
	if s.Upload == "" {
		say("Kept", "%s (%s), on this disk only: add --upload for it to outlive the VM", j.Folder(), size)
	} else {
		say("Uploaded", "%s (%s), to %s", j.Folder(), size, s.Upload)
	}
	if s.Upload != "" && confine.LookUp(filepath.Join(j.Folder(), ".env")) == nil && !s.Exclude.Match(".env", false) {
		say("", "with .env, secrets too: to keep that on this VM, add --exclude .env")
	}
	if j.Freeze {
		say("", "with its memory, secrets too, and a copy of the folder that takes as much disk again")
	}
	if s.Every > 0 {
		say("Also saved", "every %s, in case the VM fails with no notice", humanize.Duration(s.Every))
	}
}
