package archive

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/live"
)

func TestTheFilesOfASaveInPlaceAreKnownUntilTheyAreSeenApart(t *testing.T) {
	server := start(t)
	for i, c := range []struct{ learned, apart, want []string }{
		{learned: []string{"status", "weights"}, want: []string{"status", "weights"}},
		{want: []string{"status", "weights"}},
		{learned: []string{"rng"}, apart: []string{"status"}, want: []string{"rng", "weights"}},
	} {
		v := newVM(t, server).watching("done")
		_, err := v.Restore(t.Context(), RestoreOptions{})
		must(t, err)
		v.write(files{"done": string(rune('a' + i))})
		_, err = v.Upload(t.Context(), UploadOptions{Options: live.Options{SavedWith: c.learned}, SavedApart: c.apart})
		must(t, err)

		next := newVM(t, server)
		next.restore(RestoreOptions{}, Restored)
		for _, got := range [][]string{v.loadState().SavedWith, next.loadState().SavedWith} {
			if !slices.Equal(got, c.want) {
				t.Errorf("after VM %d: got %q, want %q", i, got, c.want)
			}
		}
	}
}

func TestWhatLookedLikeHalfASaveStaysIfTheJobHasFinished(t *testing.T) {
	for isFinished, want := range map[bool]string{false: "1", true: "2"} {
		t.Run(fmt.Sprint(isFinished), func(t *testing.T) {
			v := newVM(t, start(t)).watching("done")
			v.writeOld(files{"shard-0": "1"})
			v.write(files{"done": ""})
			must(t, os.Chtimes(v.file("done"), time.Time{}, time.Now().Add(-time.Second)))
			v.save(nil)
			if result := v.save(files{"shard-0": "2"}); len(result.HeldBack) == 0 {
				t.Fatalf("nothing was held back: %+v", result)
			}
			_, err := v.Restore(t.Context(), RestoreOptions{IsFinished: isFinished})
			must(t, err)
			if got := contents(t, v.Path)["shard-0"]; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
