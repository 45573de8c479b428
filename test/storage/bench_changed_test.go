//go:build bench

package storage

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	editedSize = 600 * mib
	// editCount edits bring 2% of new bytes.
	editCount = 24
	meanEdit  = editedSize / 50 / editCount
)

// saver is the agent or restic, with nothing stored yet.
type saver interface {
	upload() cost
	restore() cost
	drop()
}

// secondSave stores one version of the file in source and then another, and returns
// what the second cost. It checks that a restore gives the second.
func secondSave(b *bench, s saver, source string, first, second []byte) cost {
	defer s.drop()
	writeLarge(b, source, bytes.NewReader(first))
	if c := s.upload(); c.stored < int64(len(first))/2 {
		b.Fatalf("the server counted %d bytes of a first upload of %d", c.stored, len(first))
	}
	writeLarge(b, source, bytes.NewReader(second))
	c := s.upload()
	s.restore()
	return c
}

// edited makes one edit at a random place in each of editCount equal stretches of
// data. Their lengths are random too, and average meanEdit. The first is an insertion,
// which shifts nearly the whole file, and so is every eighth. The others overwrite.
func edited(data []byte) []byte {
	fresh := noise("edits")
	dice := rand.New(fresh)
	var lengths []int
	for range editCount / 2 {
		spread := dice.IntN(meanEdit)
		lengths = append(lengths, meanEdit-spread, meanEdit+spread)
	}
	result := make([]byte, 0, len(data)+editCount*meanEdit)
	for i, stretch := range slices.Collect(slices.Chunk(data, len(data)/editCount)) {
		edit := make([]byte, lengths[i])
		_, _ = fresh.Read(edit)
		at := dice.IntN(len(stretch) - len(edit))
		rest := stretch[at+len(edit):]
		if i%8 == 0 {
			rest = stretch[at:]
		}
		result = append(append(append(result, stretch[:at]...), edit...), rest...)
	}
	return result
}

func TestSpeedOfTwoPercentChanged(t *testing.T) {
	b, source, first := newBench(t), t.TempDir(), make([]byte, editedSize)
	_, err := io.ReadFull(noise("original"), first)
	harness.Must(t, err)
	second := edited(first)

	var agent, restic costs
	inTurn(rounds,
		func() { agent = append(agent, secondSave(b, b.newJob(current, source), source, first, second)) },
		func() { restic = append(restic, secondSave(b, b.newResticJob(source), source, first, second)) },
	)
	agent.print("2% of 600 MiB changed")
	restic.print("restic")
	target.AtMost(b, "2% of 600 MiB changed, stored", 100*agent.worst(stored)/editedSize, 5, "%")
	target.AtMost(b, "2% of 600 MiB changed, time over restic's", timeRatio(agent, restic), 1, "x")
}

func TestStoredOfFrozenModel(t *testing.T) {
	b, saves, source := newBench(t), t.TempDir(), t.TempDir()
	script := filepath.Join("testdata", "finetune.py")
	if output, err := b.baseline("python", script, saves).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	first, err := os.ReadFile(filepath.Join(saves, "1", largeName))
	harness.Must(t, err)
	second, err := os.ReadFile(filepath.Join(saves, "2", largeName))
	harness.Must(t, err)
	checkFineTuned(t, tensors(t, first), tensors(t, second))

	agent := costs{secondSave(b, b.newJob(current, source), source, first, second)}
	agent.print(fmt.Sprintf("torch.save of %d MiB, second", len(second)/mib))
	target.AtMost(b, "torch.save with 9/10 frozen, stored", 100*agent.worst(stored)/float64(len(second)), 20, "%")
}

// tensor is one record of a torch.save, which is a zip file without compression.
type tensor struct {
	offset, size int64
	crc          uint32
}

func tensors(t *testing.T, save []byte) (found []tensor) {
	archive, err := zip.NewReader(bytes.NewReader(save), int64(len(save)))
	harness.Must(t, err)
	for _, file := range archive.File {
		if strings.Contains(file.Name, "/data/") {
			offset, err := file.DataOffset()
			harness.Must(t, err)
			found = append(found, tensor{offset, int64(file.UncompressedSize64), file.CRC32})
		}
	}
	return found
}

// checkFineTuned makes sure that the saves are as hard as they are meant to be: a
// tenth of the weights changed, and none is where blocks of a fixed size would find it.
func checkFineTuned(t *testing.T, before, after []tensor) {
	if len(before) == 0 || len(before) != len(after) {
		t.Fatalf("the saves have %d and %d tensors", len(before), len(after))
	}
	var changed, total int64
	for i, now := range after {
		if shift := now.offset - before[i].offset; shift <= 0 || shift%4096 == 0 {
			t.Fatalf("tensor %d moved by %d bytes", i, shift)
		}
		if total += now.size; now.crc != before[i].crc {
			changed += now.size
		}
	}
	if share := float64(changed) / float64(total); share < 0.099 || share > 0.101 {
		t.Fatalf("%.1f%% of the weights changed, want 10%%", 100*share)
	}
}
