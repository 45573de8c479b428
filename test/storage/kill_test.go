package storage

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

var (
	kills = flag.Int("kills", 8, "how often to kill the agent during an upload")
	seed  = flag.Uint64("seed", 1, "chooses the changes and the points of the kills")
)

// writes has the kinds of object that an upload writes, in its order.
var writes = []string{format.PackFolder, format.IndexFolder, format.ManifestName, format.CopyFolder}

// commit is the place in writes of the one that makes the checkpoint.
const commit = 2

// change rewrites, adds and removes files.
func change(v vm, dice *rand.Rand) {
	for _, i := range dice.Perm(12)[:3] {
		v.write(files{fmt.Sprintf("shards/%d", i): random(dice.Int(), 1+dice.IntN(64<<10))})
	}
	v.write(files{"large": random(dice.Int(), 6*mib+1+dice.IntN(mib))})
	_ = os.Remove(filepath.Join(v.data, "shards", fmt.Sprint(12+dice.IntN(4))))
	v.write(files{fmt.Sprintf("shards/%d", 12+dice.IntN(4)): random(dice.Int(), 100)})
}

// The moments of a write at which the agent is killed.
const (
	beforeItArrives = iota
	onItsWay
	beforeItsReply
	moments
)

// killAt has the agent killed around a write of this kind.
func (v vm) killAt(server *gcstest.Server, agent *harness.Process, kind, moment int, dice *rand.Rand) {
	delay := time.Duration(dice.IntN(5000)) * time.Microsecond
	kill := func() { agent.Signal(syscall.SIGKILL) }
	var mu sync.Mutex
	reached, spared := -1, dice.IntN(6)
	isDue := func(object string) bool {
		mu.Lock()
		defer mu.Unlock()
		// Only a whole sequence after the ask counts, since a prune writes such objects too.
		if reached+1 < len(writes) && strings.Contains(object, writes[reached+1]) && v.Read("asked") != "" {
			reached++
		}
		if reached == 0 && spared > 0 {
			spared--
			return false
		}
		return reached >= kind
	}
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op != gcstest.Insert || !isDue(r.Object) {
			return nil
		}
		switch moment {
		case beforeItArrives:
			kill()
			return gcstest.Reset
		case onItsWay:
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
	const keys = restoring + ", keep: 2, command: echo yes >asked"
	v := newVM(t, server, keys)
	change(v, dice)
	v.preempt(event.OK)
	committed := 0
	for round := range *kills {
		before := v.tree()
		change(v, dice)
		// Half of the kills meet a pack, and even a short run meets every kind, and both sides of the commit.
		after, kind, moment := v.tree(), []int{0, 1, commit, 0, 3, 0, commit, 0}[round%8], round%moments
		_ = os.Remove(v.Path("asked"))
		agent := v.Daemon()
		v.killAt(server, agent, kind, moment, dice)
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
			t.Fatalf("round %d, at %s: %s", round, writes[kind], said)
		case kind >= commit && maps.Equal(got, after):
			committed++
		case kind > commit, kind == commit && moment == beforeItsReply:
			v.expect(after)
			t.Fatalf("round %d: the checkpoint that was committed is not the latest", round)
		case !maps.Equal(got, before):
			v.expect(before)
			t.Fatalf("round %d, at %s: neither the old checkpoint nor a committed new one", round, writes[kind])
		}
	}
	t.Logf("%d kills: %d left the new checkpoint, the rest the old", *kills, committed)
}
