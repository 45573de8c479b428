package job

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/filetime"
)

// IsEmpty reports whether the job's folder holds only what the agent or the filesystem has put there.
func (j *Job) IsEmpty() bool {
	files, err := os.ReadDir(j.Folder())
	return err == nil && !slices.ContainsFunc(files, func(f os.DirEntry) bool { return f.Name() != tree.JobFolder && !tree.IsForeign(f.Name()) })
}

// StrayResult names something that the job has written where it runs, while its folder stayed empty. That is
// what a mistyped `path` leaves. A job that is asked to save may simply never have had to, and gives "".
func (j *Job) StrayResult(since time.Time) string {
	if j.Saver.Upload == "" || !j.EndsWithSIGTERM() || WholeOf(j.Dir()) != "" || !j.IsEmpty() {
		return ""
	}
	entries, _ := os.ReadDir(j.Dir())
	for _, entry := range entries {
		name := filepath.Join(j.Dir(), entry.Name())
		if info, err := entry.Info(); err == nil && info.ModTime().After(since.Add(-filetime.Lag)) &&
			!tree.IsForeign(entry.Name()) && !confine.IsWithin(name, j.Folder()) && !confine.IsWithin(j.Folder(), name) {
			return name
		}
	}
	return ""
}
