package chunk

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

// cuts feeds data in pieces of the given size, and returns where blocks end.
func cuts(data []byte, average int64, piece int) (ends []int) {
	cutter := NewCutter(average)
	for at := 0; at < len(data); {
		taken, isCut := cutter.Next(data[at:min(at+piece, len(data))])
		if at += taken; isCut {
			ends = append(ends, at)
		}
	}
	return ends
}

func TestCutsStayWhereStoredCheckpointsHaveThem(t *testing.T) {
	want := []int{218607, 257362, 378735}
	if got := cuts(noise(400<<10), MinAverage, 1<<20); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCutsDoNotDependOnHowTheBytesAreRead(t *testing.T) {
	data := append(noise(32<<10), make([]byte, 16<<10)...)
	const average = 1 << 10
	want := cuts(data, average, 1)
	for i, end := range want[1:] {
		if size := end - want[i]; size < average/2 || size > 4*average {
			t.Errorf("a block of %d bytes", size)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		if got := cuts(data, average, rapid.IntRange(2, 9000).Draw(t, "piece")); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAnInsertionMovesOnlyTheCutsNearIt(t *testing.T) {
	const average = 1 << 10
	data := noise(256 << 10)
	before := cuts(data, average, len(data))
	if mean := len(data) / len(before); mean < average*9/10 || mean > average*11/10 {
		t.Errorf("blocks have %d bytes on average", mean)
	}
	rapid.Check(t, func(t *rapid.T) {
		at, size := rapid.IntRange(0, len(data)/2).Draw(t, "at"), rapid.IntRange(1, 3000).Draw(t, "size")
		moved := 0
		for _, end := range cuts(slices.Concat(data[:at], data[len(data)-size:], data[at:]), average, len(data)) {
			if end > at {
				end -= size
			}
			if _, found := slices.BinarySearch(before, end); !found {
				moved++
			}
		}
		if moved > 20 {
			t.Fatalf("%d of %d cuts moved", moved, len(before))
		}
	})
}

func TestTheBlockSizeFollowsTheDataOnlyFromAfar(t *testing.T) {
	for _, test := range []struct{ data, previous, want int64 }{
		{0, 0, 64 << 10}, {1 << 30, 0, 64 << 10}, {100 << 30, 0, 4 << 20}, {5 << 40, 0, 8 << 20},
		{10 << 30, 64 << 10, 64 << 10}, {20 << 30, 64 << 10, 1 << 20}, {1 << 20, 512 << 10, 512 << 10}, {1 << 20, 1 << 20, 64 << 10},
	} {
		if got := Average(test.data, test.previous); got != test.want || !IsAverage(got) {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func BenchmarkCutter(b *testing.B) {
	data := noise(4 << 20)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		cuts(data, MinAverage, 256<<10)
	}
}
