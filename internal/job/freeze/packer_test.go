package freeze

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"spot-agent/internal/job/jobdir"
)

func TestPagesComeBackAndOnlyNewOnesAreKept(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		own, err := jobdir.Create(t.TempDir(), "sim")
		must(t, err)
		defer own.Close()
		f, made := &Freezer{dir: own}, 0
		page := func() []byte {
			if made++; random.IntN(10) == 0 {
				return make([]byte, pageSize)
			}
			return bytes.Repeat(fmt.Appendf(nil, "%8d", made), pageSize/8)
		}
		memory := make([][]byte, 100)
		for i := range memory {
			memory[i] = page()
		}
		for dump := range 12 {
			changed := random.IntN(1 + []int{0, 10, 10, 150}[random.IntN(4)])
			for range changed {
				at := random.IntN(len(memory))
				memory = slices.Replace(memory, at, at+min(1, random.IntN(9)), page())
			}
			// A forked child shares most of its pages, and a process may have none.
			files := map[string][]byte{"pages-1.img": bytes.Join(memory, nil), "pages-2.img": bytes.Join(memory[:random.IntN(50)], nil), "pages-3.img": nil}
			draft, err := f.newDraft()
			must(t, err)
			for name, data := range files {
				must(t, draft.WriteFile(name, data[:len(data)/3], 0o600))
			}
			p := newPacker(own, draft, f.image)
			_, err = p.catchUp()
			must(t, err)
			for name, data := range files {
				must(t, draft.WriteFile(name, data, 0o600))
			}
			im := &image{Processes: &processes{}}
			im.Processes.Packs, err = p.finish()
			must(t, err)
			names, _ := draft.Names()
			im.Processes.Parts, err = describeParts(t.Context(), draft, names)
			must(t, errors.Join(err, f.commit(draft, im), draft.Close()))
			f.sweepPacks()

			var kept int64
			for _, stored := range im.Processes.Packs {
				kept += stored.Size
			}
			if kept > 3*p.size() || len(f.namesIn(packsFolder)) != len(im.Processes.Packs) || dump == 1 && changed <= 10 && p.written > 30*pageSize {
				t.Fatalf("seed %d, dump %d: %d pages changed; %d bytes were written, and %d are kept for %d", seed, dump, changed, p.written, kept, p.size())
			}
			laidOut, err := f.newDraft()
			must(t, errors.Join(err, f.readPacks(im.Processes.Packs), f.layOut(im.Processes, own.Path), laidOut.Close()))
			for name, want := range files {
				if got, err := os.ReadFile(filepath.Join(laidOut.Path, name)); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("seed %d, dump %d: %s differs: %v", seed, dump, name, err)
				}
			}
		}
	}
}
