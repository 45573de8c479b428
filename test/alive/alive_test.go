//go:build !race

package alive

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"spot-agent/test/internal/harness"
)

var (
	firstSeed  = flag.Uint64("first", 1, "the first seed")
	seeds      = flag.Uint64("seeds", 0, "how many seeds to run, in place of the quick set")
	atOnce     = flag.Int("at-once", 12*runtime.NumCPU(), "how many seeds run at the same time")
	tellsStory = flag.Bool("story", false, "print the stories of the seeds that pass too")
)

// quickSeeds are short, and between them have every way of saving, ask and incident.
var quickSeeds = []uint64{58, 88, 89, 928, 967, 1064, 1596, 2466, 2493}

// These tell a process of its own which seed to play, and where.
const seedEnv, folderEnv = "SPOT_ALIVE_SEED", "SPOT_ALIVE_FOLDER"

func TestMain(m *testing.M) {
	roles := map[string]func(argument string) int{jobRole: runJob, saverRole: runSaver, askRole: runAsk}
	if len(os.Args) == 3 && roles[os.Args[1]] != nil {
		os.Exit(roles[os.Args[1]](os.Args[2]))
	}
	os.Exit(harness.Main(m))
}

func TestTheJobCanCarryOnFromWhateverIsRestored(t *testing.T) {
	if seed, err := strconv.ParseUint(os.Getenv(seedEnv), 10, 64); err == nil {
		covered := coverage{}
		defer func() { fmt.Printf("covered: %s\n", must(json.Marshal(covered))) }()
		enterNamespaces(t)
		play(t, scenarioHere(t, seed), os.Getenv(folderEnv), covered)
		return
	}
	chosen := quickSeeds
	if *seeds > 0 {
		chosen = nil
		for i := range *seeds {
			chosen = append(chosen, *firstSeed+i)
		}
	}
	var mu sync.Mutex
	var running sync.WaitGroup
	covered, places := coverage{}, make(chan struct{}, *atOnce)
	for _, seed := range chosen {
		places <- struct{}{} // a seed mostly sleeps, so -parallel would be too few
		running.Go(func() {
			defer func() { <-places }()
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				ofSeed := playApart(t, seed)
				mu.Lock()
				defer mu.Unlock()
				covered.merge(ofSeed)
			})
		})
	}
	running.Wait()
	t.Logf("%d seeds have covered:\n%v", len(chosen), covered)
}

var canMount = sync.OnceValue(func() bool {
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return os.Getenv("CI") != "" || probe.Run() == nil
})

// scenarioHere does without namespaces if it has to, and can.
func scenarioHere(t *testing.T, seed uint64) scenario {
	s := newScenario(seed)
	if !canMount() {
		if s.fillsDisk() {
			t.Skip("needs the right to mount")
		}
		s.DiskSize, s.HasOwnPIDs = 0, false
	}
	return s
}

var coveredLine = regexp.MustCompile(`(?m)^covered: (.*)\n`)

// playApart gives a seed a process of its own, so that it can have its own mounts and PIDs.
func playApart(t *testing.T, seed uint64) (covered coverage) {
	s, test := scenarioHere(t, seed), regexp.MustCompile(`^\w+`).FindString(t.Name())
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.v", "-test.timeout=15m", "-test.run=^"+test+"$", fmt.Sprint("-story=", *tellsStory))
	child.Env = append(os.Environ(), fmt.Sprint(seedEnv, "=", seed), folderEnv+"="+t.TempDir(), "SPOT_AGENT_BINARY="+harness.Binary(), fmt.Sprint("GOMAXPROCS=", s.Cores))
	// The scheduler shares the cores out by session, and the job has one of its own.
	if child.SysProcAttr = (&syscall.SysProcAttr{Setsid: true}); canMount() {
		child.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	if s.HasOwnPIDs {
		child.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	}
	output, err := child.CombinedOutput()
	line := coveredLine.FindSubmatch(output)
	if output = coveredLine.ReplaceAll(output, nil); err != nil || line == nil {
		t.Errorf("%v; `make test-alive FIRST=%d SEEDS=1` plays it again\n%s", err, seed, output)
	} else if *tellsStory {
		t.Logf("%s", output)
	}
	if line != nil {
		harness.Must(t, json.Unmarshal(line[1], &covered))
	}
	return covered
}
