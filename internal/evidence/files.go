// Package evidence looks for signs that a workload has done what it was asked.
package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/confine"
	"spot-agent/internal/proc"
)

const (
	// A closed file must stay as it is for this long, because some writers close
	// and reopen, or close on their way to a crash. A folder gets longer, since
	// nothing says how many files belong in it.
	fileSettle   = 100 * time.Millisecond
	folderSettle = time.Second
	// clockSkew is how far a file server's clock may be ahead.
	clockSkew = time.Second
)

// Files waits for a finished file that is newer than a baseline.
type Files struct {
	Pattern string
	// Count is how many new files it takes. Zero means one.
	Count    int
	Baseline Baseline
	// Fresh holds the new files once Check is satisfied.
	Fresh []string

	// postdated has the versions that the first look found dated in the future.
	postdated  map[uint64]bool
	quietState uint64
	quietSince time.Time
}

// Check returns what is still missing, or "" when the evidence is there. With
// writerDied, a file that was being written before the ask counts as cut short.
func (w *Files) Check(writerDied bool) (missing string) {
	began := time.Now()
	changed, anyMatch, unreadable := w.changed()
	w.Fresh = nil
	state, settle := uint64(0), fileSettle
	for _, f := range changed {
		busy, err := proc.OpenForWriting(f.path)
		if _, refused := errors.AsType[*confine.Refusal](err); refused {
			unreadable = cmp.Or(unreadable, err)
			continue
		} else if busy || err != nil {
			w.quietState = 0
			return f.path + " is still being written"
		}
		if writerDied && !f.temporary && w.Baseline.mayHaveBeenBusy(f) {
			return f.path + " was being written when its writer died"
		}
		state += f.version
		if !f.temporary {
			w.Fresh = append(w.Fresh, f.path)
		}
		if f.inFolder {
			settle = folderSettle
		}
	}
	if state != w.quietState {
		w.quietState, w.quietSince = state, time.Now()
	}
	switch {
	case len(w.Fresh) == 0 && unreadable != nil:
		return fmt.Sprintf("no new file matches %s: %v", w.Pattern, unreadable)
	case !anyMatch:
		return "no file matches " + w.Pattern
	case len(w.Fresh) == 0:
		return "only old or temporary files match " + w.Pattern
	case len(w.Fresh) < w.Count:
		return fmt.Sprintf("only %d of %d new files match %s", len(w.Fresh), w.Count, w.Pattern)
	case began.Sub(w.quietSince) < settle: // a long look does not vouch for its own time
		return w.Fresh[0] + " has only just changed"
	}
	return ""
}

// changed lists, by name, the files that the baseline did not have.
func (w *Files) changed() (files []file, anyMatch bool, err error) {
	first := w.postdated == nil
	if first {
		w.postdated = map[uint64]bool{}
	}
	err = walk(w.Pattern, func(f file) bool {
		// Where times are all there is to go by, a wrong one must not become new by waiting.
		if first && !w.Baseline.Since.IsZero() && max(time.Until(f.modified), time.Until(f.changed)) > clockSkew {
			w.postdated[f.version] = true
		}
		if anyMatch = true; !w.postdated[f.version] && !w.Baseline.had(f) {
			files = append(files, f)
		}
		return true
	})
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(a.path, b.path) })
	return files, anyMatch, err
}
