package model

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/store/gcs/gcstest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", fewSeeds, "how many seeds to run")
	steps     = flag.Int("steps", 700, "the length of each run")
	trace     = flag.Bool("trace", false, "log the steps of the runs that pass too")
)

// An event is something that a run must come across, for its invariants to mean anything.
type event string

const (
	takeover      event = "a takeover"
	setAside      event = "an upload that is set aside"
	harmless      event = "a harmless setback"
	unchanged     event = "an unchanged upload"
	commitRace    event = "a commit that loses a race"
	unheardCommit event = "a commit that is unheard"
	unheardBoot   event = "a restore that meets its own unheard commit"
	failedCommit  event = "an index that is never committed"
	lateCommit    event = "a commit that lands after its upload has ended"
	compaction    event = "a compaction"
	abandonment   event = "an abandoned upload's pack that is pruned"
	expiry        event = "a checkpoint that goes after 30 days"
	rollback      event = "a rollback"
	rollbackHeld  event = "a rollback that holds at a later restore"
	keptLocal     event = "a restore that keeps the VM's own work"
	refusal       event = "a restore that refuses"
	movedAside    event = "a restore that moves files aside"
	overtaken     event = "a restore whose checkpoint is pruned under it"
	manifestLost  event = "a lost manifest"
	commitLost    event = "a commit that is lost with the manifest"
)

// fewSeeds must come across the usual events, and manySeeds across the rare ones too.
var (
	usualEvents = []event{takeover, setAside, unchanged, commitRace, unheardCommit, failedCommit, compaction, abandonment, expiry, rollback, keptLocal, refusal, movedAside, manifestLost}
	rareEvents  = []event{harmless, unheardBoot, lateCommit, rollbackHeld, overtaken, commitLost}
)

const (
	fewSeeds, manySeeds = 4, 100
	// spareSeeds run only while an event is missing, so that no change to the schedule calls for a lucky seed.
	spareSeeds = 60
)

func TestVMsOnOnePrefix(t *testing.T) {
	t.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	// An upload's workers race for its files. Unless one is interrupted, the first gets all.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the schedule collects between steps
	var missing []event
	if *seeds >= manySeeds {
		missing = slices.Concat(usualEvents, rareEvents)
	} else if *seeds >= fewSeeds {
		missing = slices.Clone(usualEvents)
	}
	seen, ran := map[event]int{}, uint64(0)
	for ; ran < *seeds || len(missing) > 0 && ran < *seeds+spareSeeds && !t.Failed(); ran++ {
		runSeed(t, *firstSeed+ran, seen)
		missing = slices.DeleteFunc(missing, func(e event) bool { return seen[e] > 0 })
	}
	t.Logf("%d seeds of %d steps came across:", ran, *steps)
	for _, e := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%7d × %s", seen[e], e)
	}
	if len(missing) > 0 && !t.Failed() {
		t.Errorf("no run came across %q", missing)
	}
}

// runSeed gives any four seeds in a row both stores, with and without `restore: true`.
func runSeed(t *testing.T, seed uint64, seen map[event]int) {
	scheme, mustRestore := []string{"gs", "file"}[seed%2], seed/2%2 == 0
	t.Run(fmt.Sprintf("seed=%d,%s,restore=%t", seed, scheme, mustRestore), func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed)
		dir := scratchDir(t)
		remote := startRemote(t, openStore(t, scheme, dir))
		synctest.Test(t, func(t *testing.T) { newWorld(t, seed, mustRestore, dir, remote, seen).run(*steps) })
	})
}

// scratchDir prefers memory, since every restore syncs its whole filesystem.
func scratchDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "spot-agent-model")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func openStore(t *testing.T, scheme, dir string) store.Store {
	url, opts := "file://"+dir+"/store", store.Options{}
	if scheme == "gs" {
		url, opts.Emulator = "gs://"+gcstest.Bucket+"/job", gcstest.Start(t, gcstest.Options{PageSize: 20}).Host
	} else if err := os.Mkdir(dir+"/store", 0o700); err != nil {
		t.Fatal(err)
	}
	at, err := backend.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	s, err := backend.Open(at, opts)
	if err != nil {
		t.Fatal(err)
	}
	return s
}
