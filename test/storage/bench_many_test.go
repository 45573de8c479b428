//go:build bench

package storage

import (
	"os"
	"path/filepath"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	manyCount = 100_000
	// growth is how many times the files of a small run the large one has.
	growth = manyCount / smallCount
)

func TestSpeedAtTenTimesTheFiles(t *testing.T) {
	b := newBench(t)
	type figures struct {
		trips
		unchanged costs
	}
	contender := func(f *figures, source string) func() {
		return func() {
			j := b.newJob(current, source)
			defer j.drop()
			f.up = append(f.up, j.upload())
			f.unchanged = append(f.unchanged, j.upload())
			f.down = append(f.down, j.restore())
		}
	}
	var few, many figures
	inTurn(rounds, contender(&few, smallFiles(t, smallCount)), contender(&many, smallFiles(t, manyCount)))
	few.print("10,000 files")
	few.unchanged.print("10,000 files, unchanged")
	many.print("100,000 files")
	many.unchanged.print("100,000 files, unchanged")
	target.AtMost(b, "100,000 files up, time over 10,000's", timeRatio(many.up, few.up), growth, "x")
	target.AtMost(b, "100,000 files unchanged, time over 10,000's", timeRatio(many.unchanged, few.unchanged), growth, "x")
	target.AtMost(b, "100,000 files down, time over 10,000's", timeRatio(many.down, few.down), growth, "x")
	b.judgePeak("100,000 files up", many.up)
	b.judgePeak("100,000 files down", many.down)
}

func TestSpeedOfUnchangedFiles(t *testing.T) {
	b, source := newBench(t), smallFiles(t, manyCount)
	j := b.newJob(current, source)
	j.upload()
	var unchanged costs
	for range rounds {
		unchanged = append(unchanged, j.upload())
	}
	// An upload that did not look at every file would miss this one, whose size stays the same.
	harness.Must(t, os.WriteFile(filepath.Join(source, smallName(manyCount-1)), []byte(random(-1, smallSize)), 0o644))
	oneChanged := costs{j.upload()}
	j.restore()

	unchanged.print("100,000 files, unchanged")
	oneChanged.print("100,000 files, one changed")
	target.AtMost(b, "100,000 unchanged files, time", unchanged.median().wall.Seconds(), 3, "s")
	target.AtMost(b, "100,000 unchanged files, peak memory", unchanged.worst(peak)/mib, 96, "MiB")
}
