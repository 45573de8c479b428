package storage

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

var (
	kills = flag.Int("kills", 8, "how often to kill the agent during an upload")
	seed  = flag.Uint64("seed", 1, "chooses the changes and the points of the kills")
)

// change rewrites, adds and removes files. It returns how many writes to the
// bucket the next upload takes at the least.
func change(v vm, dice *rand.Rand) (writes int) {
	for _, i := range dice.Perm(12)[:3] {
		v.write(files{fmt.Sprintf("shards/%d", i): random(dice.Int(), 1+dice.IntN(64<<10))})
	}
	v.write(files{"large": random(dice.Int(), 8*mib+1+dice.IntN(mib))})
	_ = os.Remove(filepath.Join(v.data, "shards", fmt.Sprint(12+dice.IntN(4))))
	v.write(files{fmt.Sprintf("shards/%d", 12+dice.IntN(4)): random(dice.Int(), 100)})
	const shards, parts, composeIndexAndManifest = 4, 2, 3
	return shards + parts + composeIndexAndManifest
}

// killAt has the agent killed around the nth write from now: before the service
// sees it, while it is on its way, or when it has taken effect unanswered.
func killAt(server *gcstest.Server, agent *harness.Process, n int, dice *rand.Rand) {
	moment, delay := dice.IntN(3), time.Duration(dice.IntN(5000))*time.Microsecond
	kill := func() { agent.Signal(syscall.SIGKILL) }
	var seen atomic.Int64
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op != gcstest.Insert && r.Op != gcstest.Compose || seen.Add(1) != int64(n) {
			return nil
		}
		switch moment {
		case 0:
			kill()
			return gcstest.Reset
		case 1:
			killed := make(chan struct{})
			time.AfterFunc(delay, func() { kill(); close(killed) })
			return gcstest.Then(func() { <-killed })
		}
		return gcstest.Then(kill)
	})
}

// Each round's daemon also prunes what the last one left, and each round's VM
// is the one that restored in the round before.
func TestRestoreYieldsOneWholeCheckpointWhereverTheAgentIsKilled(t *testing.T) {
	server, dice := start(t), rand.New(rand.NewPCG(*seed, 0))
	const keys = restoring + ", keep: 2"
	v := newVM(t, server, keys)
	change(v, dice)
	v.preempt(event.OK)
	committed := 0
	for round := range *kills {
		before := v.tree()
		writes := change(v, dice)
		after, point := v.tree(), 1+dice.IntN(writes)
		if round%8 == 1 {
			point = writes // the manifest, which even a short run must meet
		}
		agent := v.Daemon()
		killAt(server, agent, point, dice)
		v.Metadata.Preempt()
		if agent.Wait() != -1 {
			t.Fatalf("round %d: the agent was not killed", round)
		}
		server.SetHook(nil)
		harness.Must(t, os.RemoveAll(v.Dir))

		v = newVM(t, server, keys)
		said := v.restore(0)
		switch got := v.tree(); {
		case strings.Contains(said, "damaged"):
			t.Fatalf("round %d, write %d: %s", round, point, said)
		case maps.Equal(got, after):
			committed++
		case !maps.Equal(got, before):
			v.expect(before)
			t.Fatalf("round %d, write %d: neither the old checkpoint nor the new", round, point)
		}
	}
	t.Logf("%d kills: %d left the new checkpoint, the rest the old", *kills, committed)
}
