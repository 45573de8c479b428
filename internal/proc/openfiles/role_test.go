package openfiles

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTimeTellsStandingStateFromASave(t *testing.T) {
	const s, hour = time.Second, time.Hour
	began := time.Now()
	resaved := func(f *File) { f.NoteCommitted(9, began.Add(-time.Minute)) }
	type kind int
	const (
		binary kind = iota
		lines
		appended
		updated
		mapped
		database
	)
	for name, c := range map[string]struct {
		kind
		// These are how long before the save began, and waited how long after.
		job, born, opened, seen, written, waited time.Duration
		isTruncated, isOutput, hasEvidence       bool
		also                                     func(*File)
		want                                     Role
	}{
		"a log of long standing":                {kind: lines, job: hour, born: hour, opened: hour, seen: hour, want: Standing},
		"a binary log of long standing":         {job: hour, born: hour, opened: hour, seen: hour, written: hour, want: Standing},
		"opened after the ask":                  {kind: lines, job: hour, born: -s, opened: -s, seen: -s, waited: 20 * s, written: -20 * s, want: Saving},
		"opened just before it":                 {job: hour, born: 2 * s, opened: 2 * s, waited: 20 * s, written: -20 * s, want: Saving},
		"a task's stdout":                       {kind: lines, job: 9 * s, born: s, opened: s, isOutput: true, waited: 20 * s, written: -20 * s, want: Saving},
		"a log of a job that has just begun":    {kind: lines, job: s, born: s / 4, opened: s / 4, want: Unsure},
		"the same, beside evidence":             {kind: lines, job: s, born: s / 4, opened: s / 4, hasEvidence: true, want: Standing},
		"the same, after a wait":                {kind: lines, job: s, born: s / 4, opened: s / 4, waited: 10 * s, want: Standing},
		"a busy log of a slow starter":          {kind: lines, job: 9 * s, born: s, opened: s, waited: 10 * s, written: -10 * s, want: Standing},
		"a young job's stalled save":            {job: s, born: s, opened: s, waited: 20 * s, hasEvidence: true, want: Saving},
		"a log that was rotated":                {kind: appended, job: hour, born: s, opened: s, want: Standing},
		"the same, after the ask":               {kind: appended, job: hour, born: -s, opened: -s, waited: 2 * s, hasEvidence: true, want: Unsure},
		"the same, once it has stayed open":     {kind: appended, job: hour, born: -s, opened: -s, waited: 11 * s, want: Standing},
		"an old file that was never seen":       {job: hour, born: hour, opened: hour, waited: 5 * s, want: Saving},
		"the same, once it has stayed so":       {job: hour, born: hour, opened: hour, waited: 10 * s, want: Standing},
		"unless it was truncated":               {job: hour, born: hour, opened: hour, waited: 60 * s, isTruncated: true, want: Saving},
		"an old log that was never seen":        {kind: lines, job: hour, born: hour, opened: hour, waited: 9 * s, want: Unsure},
		"text that the job saves anew":          {kind: lines, job: hour, born: hour, opened: hour, waited: 60 * s, hasEvidence: true, also: resaved, want: Saving},
		"a zip that it saves anew":              {kind: updated, job: hour, born: hour, opened: hour, waited: 60 * s, hasEvidence: true, also: resaved, want: Saving},
		"a log that a new start has begun anew": {kind: lines, job: hour, born: 2 * hour, opened: hour, seen: hour, also: func(f *File) { f.NoteCommitted(9, began.Add(-2*hour)) }, want: Standing},
		"a long pipeline's output":              {job: hour, born: hour, opened: hour, seen: hour, also: func(f *File) { f.isStdout = true }, want: Saving},
		"a database engine's new file":          {kind: updated, job: hour, born: -s, opened: -s, also: func(f *File) { f.isOfEngine = true }, want: Standing},
		"a segment that is updated in place":    {kind: updated, job: hour, born: s, opened: s, also: func(f *File) { f.first.size, f.latest.size = 9, 9 }, want: Standing},
		"a new file that a manifest names":      {job: hour, born: s, opened: s, waited: 9 * s, also: func(f *File) { f.IsReferredTo = true }, want: Standing},
		"a table in a new connection":           {kind: updated, job: hour, born: hour, opened: s, want: Unsure},
		"a new file that is read and written":   {kind: updated, job: hour, born: s, opened: s, waited: 20 * s, want: Saving},
		"new memory that is kept in a file":     {kind: mapped, job: hour, born: s, opened: s, waited: 20 * s, want: Standing},
		"a journal":                             {kind: database, job: hour, born: -s, opened: -s, want: Standing},
	} {
		file := &File{
			IsUpdated: c.kind == updated || c.kind == mapped, Appends: c.kind == appended, IsTruncated: c.isTruncated, isOutput: c.isOutput,
			notBefore: began.Add(-c.opened), seenSince: began.Add(-c.seen), born: began.Add(-c.born), jobBegan: began.Add(-c.job),
			isMapped: func() bool { return c.kind == mapped },
			latest:   content{modified: began.Add(-c.written), isState: c.kind == database, isLines: c.kind == lines || c.kind == appended},
		}
		if c.also != nil {
			c.also(file)
		}
		if got := file.Role(began, began.Add(c.waited), c.hasEvidence); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestALookDatesAnOpeningAndSeesATruncation(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	path := filepath.Join(top, "model")
	if err := os.WriteFile(path, []byte("whole"), 0o644); err != nil {
		t.Fatal(err)
	}
	reader, _ := os.Open(path)
	defer reader.Close()
	before := Look(time.Now())
	if hasWriter, canTell := HasWriter(reader); hasWriter || !canTell || before.Below(top) != nil {
		t.Errorf("a closed file has a writer: %v, %v, %q", hasWriter, canTell, before.Below(top))
	}
	writer, _ := os.OpenFile(path, os.O_WRONLY, 0)
	defer writer.Close()
	open := Look(time.Now())
	file := open.Describe(reader, path, time.Time{})
	if hasWriter, _ := HasWriter(reader); !hasWriter || len(open.Below(top)) != 1 || file.notBefore.Before(before.at) || file.IsTruncated || file.IsUpdated || file.Holders[0].PID != os.Getpid() {
		t.Errorf("%v, %q, %+v", hasWriter, open.Below(top), file)
	}
	if err := writer.Truncate(1); err != nil || !Look(time.Now()).Describe(reader, path, time.Time{}).IsTruncated {
		t.Errorf("the truncation was not seen: %v", err)
	}
}
