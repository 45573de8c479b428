package manifest

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestWhoTakesOver(t *testing.T) {
	earlier, later := noon.Add(-time.Hour), noon.Add(time.Hour)
	began := noon.Add(-day)
	m := &Manifest{Revision: 9, Began: began, Holder: Claim{Revision: 5, Began: began, At: noon}}
	for name, c := range map[string]struct {
		claim Claim
		want  bool
	}{
		"a later restore, by a slow clock":     {Claim{Revision: 6, Began: began, At: earlier}, true},
		"an earlier restore, by a fast clock":  {Claim{Revision: 4, Began: began, At: later}, false},
		"the same revision, later":             {Claim{Revision: 5, Began: began, At: later}, true},
		"the same revision, earlier":           {Claim{Revision: 5, Began: began, At: earlier}, false},
		"the holder itself":                    {m.Holder, true},
		"a restore from a deleted history":     {Claim{Revision: 99, Began: began.Add(-day), At: later}, false},
		"a store that only seemed empty":       {Claim{At: later}, false},
		"a later claim made without a look":    {Claim{Unseen: true, At: later}, true},
		"an earlier claim made without a look": {Claim{Unseen: true, At: earlier}, false},
	} {
		if m.Yields(c.claim) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestOfTwoVMsThatFoundTheStoreEmptyTheLaterTakesOver(t *testing.T) {
	empty := &Manifest{}
	first, second := empty.Claim(noon), empty.Claim(noon.Add(time.Second))
	for holder, other := range map[Claim]Claim{first: second, second: first} {
		m := empty.Next(noon.Add(time.Hour))
		m.Hold(holder)
		expectSame(t, other == second, stored(t, m).Yields(other))
	}
}

func TestAClaimFromElsewhereHoldsOnlyUntilTheNextRestore(t *testing.T) {
	for _, claim := range []Claim{{Unseen: true, At: noon.Add(day)}, {Revision: 99, Began: noon.Add(-day), At: noon.Add(day)}} {
		h := newHistory(1).play("a1")
		before := h.Claim(h.now)
		h.play("a2 a3").Hold(claim)
		if m := stored(t, h.Manifest); m.Yields(before) || !m.Yields(m.Claim(h.now)) {
			t.Errorf("%+v became %+v", claim, m.Holder)
		}
	}
}

func TestTheVMThatRestoredLastIsNeverDisplaced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newHistory(1).play("a1")
		var claims []Claim // in the order of their restores
		holder := -1
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			h.now = h.now.Add(time.Second)
			if len(claims) == 0 || rapid.Bool().Draw(t, "restores") {
				claims = append(claims, h.Claim(h.now))
				continue
			}
			vm := rapid.IntRange(0, len(claims)-1).Draw(t, "vm")
			yields := h.Yields(claims[vm])
			expectSame(t, vm >= holder, yields)
			if h.Manifest = h.Next(h.now); yields {
				h.Hold(claims[vm])
				holder = vm
			}
		}
	})
}
