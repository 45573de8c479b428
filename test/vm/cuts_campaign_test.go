//go:build vm

package vm

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

var (
	firstSeed  = flag.Uint64("first", coldSeeds-1, "the first seed of the power cuts")
	seeds      = flag.Uint64("seeds", 2, "how many seeds of power cuts to play; by default, the second boots cold")
	tellsStory = flag.Bool("story", false, "print the stories of the seeds that pass too")
)

// A seed is a chain of lives on one store. Each life shows whether the workloads carry on from the cut before, and
// ends in the next. The seed fixes the workloads, the notices and the aim of each cut, but not the guest's own timing.
func TestExtraRandomPowerCuts(t *testing.T) {
	image, total := newCutsImage(t), newTally()
	t.Cleanup(func() {
		t.Log("in the seeds that passed:", total)
		// Claims are read from the agent's words. If those change, every check of an ok would pass with nothing to check.
		if *seeds > 1 && (total.topics["oks"] == nil || total.topics["carried on from an ok"] == nil) {
			t.Error("no workload carried on from an ok")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			c := &chain{plan: planSeed(seed), image: image, dir: t.TempDir(), clock: time.Now(), tally: newTally()}
			harness.Must(t, makeEmptyDisk(filepath.Join(c.dir, storeFile)))
			if err := c.play(); err != nil {
				t.Fatalf("%s\n%v\nreplay it with: make test-cuts FIRST=%d SEEDS=1", &c.story, err, seed)
			} else if *tellsStory {
				t.Log(&c.story)
			}
			t.Log(c.tally)
			total.merge(c.tally)
		})
	}
}

type chain struct {
	plan   seedPlan
	image  cutsImage
	dir    string
	oracle *oracle
	// vm counts the boot disks.
	vm int
	// clock is when the next life from the snapshot is powered on.
	clock time.Time
	tally *tally
	story strings.Builder
}

func (c *chain) play() error {
	c.oracle = newOracle(c.plan, c.image.agent, c.tally)
	fmt.Fprintf(&c.story, "\n%s", c.plan.config())
	for i, plan := range c.plan.lives {
		fmt.Fprintf(&c.story, "\nLife %d: %s\n", i+1, plan)
		told, err := c.live(plan.isFresh, func(l *life) error { return l.liveUntilCut(plan) })
		if err != nil {
			return fmt.Errorf("life %d: %w", i+1, err)
		}
		c.tally.count("cuts by phase", string(told.lastPhase(c.plan.workloads)))
		c.tally.count("cuts by the next boot", map[bool]string{false: "from the snapshot", true: "cold"}[c.plan.bootsCold])
		c.tally.count("cuts by notice", string(plan.notice))
		c.tally.count("cuts by the next disk", map[bool]string{false: "same", true: "fresh"}[c.isFreshAfter(i)])
	}
	// This one shows that the last cut was survived, and its own is not counted.
	fmt.Fprintln(&c.story, "\nThe last life, in which the jobs finish")
	_, err := c.live(c.isFreshAfter(len(c.plan.lives)-1), func(l *life) error { return l.finish(c.plan.jobs(), l.isDone) })
	return err
}

func (c *chain) isFreshAfter(life int) bool {
	if life+1 == len(c.plan.lives) {
		return c.plan.endsFresh
	}
	return c.plan.lives[life+1].isFresh
}

// live boots, acts, cuts and judges.
func (c *chain) live(isFresh bool, act func(*life) error) (*story, error) {
	if isFresh {
		c.vm++
		c.oracle.loseDisk()
		if err := c.image.makeFreshDisk(c.dir, c.plan); err != nil {
			return nil, err
		}
	}
	l, err := c.boot()
	if err != nil {
		return nil, err
	}
	l.workloads = c.plan.workloads
	err = act(l)
	l.cut()
	// The guest may have worked on since the last time that it gave, but no faster than the host's clock.
	c.clock = slices.MaxFunc([]time.Time{c.clock, l.latest}, time.Time.Compare).Add(time.Since(l.began))
	fmt.Fprintln(&c.story, strings.Join(l.text, "\n"))
	if err != nil {
		console, _ := os.ReadFile(filepath.Join(c.dir, consoleFile))
		fmt.Fprintf(&c.story, "The console:\n%s\n", console)
	}
	return &l.story, errors.Join(err, l.breakdown(), c.oracle.judge(&l.story, c.dir))
}

func (c *chain) boot() (*life, error) {
	if c.plan.bootsCold {
		return bootCold(c.dir, c.vm)
	}
	return c.image.bootWarm(c.dir, c.vm, c.clock, c.plan.services())
}
