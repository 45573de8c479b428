package cli

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
)

var kills = flag.Int("kills", 20, "at how many random points of an event the daemon is killed")

// Each command holds a lock while it runs, so a second copy would fail.
const crashPlan = patient + `
handlers:
  - {name: job, type: checkpoint, signal: USR1, process: {pidfile: job.pid}, until: {file: saved}}
  - {name: first, dir: $DIR, command: &work 'echo $SPOT_HANDLER >>runs; flock -n $SPOT_HANDLER.lock sleep 0.04 && touch $SPOT_HANDLER.done'}
  - {name: request, http: '%s', needs: first}
  - {name: second, dir: $DIR, command: *work, needs: request}
  - {name: broken, dir: $DIR, command: 'echo broken >>runs; exit 1'}
  - {name: last, dir: $DIR, command: *work, after: [job, second]}`

func TestAKilledDaemonCarriesOn(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for i := range *kills {
		// The point is some time after one of the journal's entries, so that a slow
		// machine is hit all over the event too.
		entries, pause := random.IntN(24), time.Duration(random.Float64()*random.Float64()*float64(20*time.Millisecond))
		t.Run(fmt.Sprint(i), func(t *testing.T) { killAndRestart(t, entries, pause) })
	}
}

func killAndRestart(t *testing.T, entries int, pause time.Duration) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		time.Sleep(20 * time.Millisecond)
	}))
	t.Cleanup(server.Close)
	m := newMachine(t, fmt.Sprintf(crashPlan, server.URL))
	startJob(t, m, `trap 'echo job >>runs; echo 1 >saved' USR1`)
	runs := func(name string) int {
		if name == "request" {
			return int(requests.Load())
		}
		return strings.Count(m.Read("runs"), name)
	}
	daemon := m.Daemon()
	m.Metadata.Preempt()
	for journal := readJournal(m); len(journal) < entries && !event.Replay(journal).Ended && !daemon.Exited(); journal = readJournal(m) {
		time.Sleep(100 * time.Microsecond)
	}
	time.Sleep(pause)
	daemon.Stop(syscall.SIGKILL)
	journal := readJournal(m)
	before := event.Replay(journal)
	lost := mayHaveLostItsSignal(journal)
	if lost {
		// It would wait for its evidence until the deadline.
		m.Configure(strings.Replace(fmt.Sprintf(crashPlan, server.URL), "name: job,", "name: job, timeout: 3s,", 1))
	}

	after := m.Start("run", "--once", "--json").Report()
	if before.ID != "" && (after.ID != before.ID || !after.Deadline.Equal(before.Deadline)) {
		t.Errorf("the event %s with deadline %s became %s with %s", before.ID, before.Deadline, after.ID, after.Deadline)
	}
	job := event.OK
	if lost && after.Handler("job").Result == event.Timeout {
		job = event.Timeout
	} else {
		expect(t, "signals behind an ok", runs("job"), 1)
	}
	harness.WantResults(t, after, fmt.Sprintf("job=%s first=ok request=ok second=ok broken=failed last=ok", job))
	for _, h := range after.Handlers {
		least, most := 1, 1
		if earlier := before.Handler(h.Name); h.Name == "job" {
			least = 0
		} else if earlier != nil && earlier.Started && earlier.Result == "" {
			most = 2 // it was in flight
		}
		if count := runs(h.Name); count < least || count > most {
			t.Errorf("%s ran %d times; before the kill: %+v", h.Name, count, before.Handler(h.Name))
		}
	}
	for _, name := range []string{"first", "second", "last"} {
		_, err := os.Stat(m.Path(name + ".done"))
		harness.Must(t, err)
	}
	harness.WantResults(t, m.Start("report", "--json").Report(), after.Summary())
}

func readJournal(m *harness.Machine) (entries []event.Entry) {
	data, _ := os.ReadFile(m.RuntimeDir + "/event.jsonl")
	for line := range strings.Lines(string(data)) {
		if entry := (event.Entry{}); json.Unmarshal([]byte(line), &entry) == nil && entry.Kind != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// mayHaveLostItsSignal is true between the note of the intent and that of the deed.
func mayHaveLostItsSignal(journal []event.Entry) bool {
	notes := 0
	for _, entry := range journal {
		if entry.Handler == "job" && entry.Memo != nil && !entry.Memo.Lasting {
			notes++
		}
	}
	return notes == 1
}

func TestARestartAfterTheEventRunsNothingAndANewBootResumesOnce(t *testing.T) {
	m := newMachine(t, patient+"handlers: "+gated)
	m.Write("go", "")
	m.Preempt()
	daemon := m.Daemon()
	awaitPhase(t, m, shutdown.Ended)
	expect(t, "/ready", m.Ready(), http.StatusServiceUnavailable)
	daemon.Stop(syscall.SIGTERM)
	expect(t, "runs after a restart", words(m, "runs"), "run")

	for range 2 {
		m.Reboot()
		daemon = m.Daemon()
		awaitStatus(t, m, "the resume", func(s control.Status) bool { return s.LastEvent != nil && s.LastEvent.Settled })
		daemon.Stop(syscall.SIGTERM)
		expect(t, "runs after a boot", words(m, "runs"), "run resume")
	}
	m.Preempt()
	expect(t, "runs after the next notice", words(m, "runs"), "run resume run")
	expect(t, "kept events", strings.Count(m.Run(0, "report", "--all", "--json").Stdout.String(), "\n"), 2)
}

func TestACutInTheMiddleIsReportedAndLoggedByTheNextBoot(t *testing.T) {
	m := newMachine(t, patient+"handlers: [{name: quick, command: 'true'}, "+gated+", {name: late, command: 'true', after: gated, resume: 'echo late >>$DIR/runs'}]")
	daemon := m.Daemon()
	m.Metadata.Preempt()
	m.AwaitText("runs")
	harness.Eventually(t, "the record", func() bool { return strings.Contains(m.Run(0, "report", "--json").Stdout.String(), `"result":"ok"`) })
	daemon.Stop(syscall.SIGKILL)
	m.Write("go", "")
	m.Reboot()
	harness.WantResults(t, m.Start("report", "--json").Report(), "quick=ok gated=interrupted late=interrupted")
	m.Daemon().AwaitLog("the last boot ended in an event in which handlers fell short")
	awaitStatus(t, m, "the resume", func(s control.Status) bool { return s.LastEvent != nil && s.LastEvent.Settled })
	expect(t, "runs", words(m, "runs"), "run resume")
}

func TestNeitherAnUntilNorAResumeRunsTwiceAtOnce(t *testing.T) {
	// Each hangs the first time, and the second time gets its lock only if the first copy is gone.
	m := newMachine(t, patient+`handlers:
  - name: a
    dir: $DIR
    command: 'flock service.lock sleep 1000 >/dev/null & echo $$ >service'
    until: {command: &step 'flock -n $SPOT_STEP.lock sh -c "! mkdir $SPOT_STEP || sleep 1000" || { echo $SPOT_STEP >>overlaps; }'}
    resume: *step`)
	daemon := m.Daemon()
	m.Metadata.Preempt()
	m.AwaitFile("until")
	var service int
	_, err := fmt.Sscan(m.Read("service"), &service)
	harness.Must(t, err)
	defer func() { _ = syscall.Kill(-service, syscall.SIGKILL) }()
	daemon.Stop(syscall.SIGKILL)
	daemon = m.Daemon()
	awaitPhase(t, m, shutdown.Ended)
	m.Metadata.Spare()
	m.AwaitFile("resume")
	daemon.Stop(syscall.SIGKILL)
	m.Daemon().AwaitLog("resume ended")
	expect(t, "overlaps", m.Read("overlaps"), "")
	expect(t, "the service that the ask left holds its lock", m.Command("flock", "-n", "service.lock", "true").Run() != nil, true)
}
