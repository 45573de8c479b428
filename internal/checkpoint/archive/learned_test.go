package archive

import (
	"slices"
	"testing"

	"spot-agent/internal/checkpoint/live"
)

func TestTheFilesOfASaveInPlaceAreKnownUntilTheyAreSeenApart(t *testing.T) {
	server := start(t)
	for i, c := range []struct{ learned, apart, want []string }{
		{learned: []string{"status", "weights"}, want: []string{"status", "weights"}},
		{want: []string{"status", "weights"}},
		{learned: []string{"rng"}, apart: []string{"status"}, want: []string{"rng", "weights"}},
	} {
		v := newVM(t, server)
		v.Watch = v.file("done")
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
