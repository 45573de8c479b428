package cli

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// withUndo turns ", undo" into a resume that notes its handler's name.
func withUndo(config string) string {
	return strings.ReplaceAll(config, ", undo", ", resume: 'echo $SPOT_HANDLER >>$DIR/resumed'")
}

func resumedOn(m *harness.Machine) string {
	return strings.Join(slices.Sorted(slices.Values(strings.Fields(m.Read("resumed")))), " ")
}

func awaitSettled(t *testing.T, m *harness.Machine) (report *event.Report) {
	t.Helper()
	harness.Eventually(t, "the resumes", func() bool {
		report = m.Status().LastEvent
		return report != nil && report.Settled
	})
	return report
}

// awaitRecord waits until the files of state_dir/events hold text count times.
func awaitRecord(t *testing.T, m *harness.Machine, text string, count int) {
	t.Helper()
	harness.Eventually(t, text+" in the record", func() bool {
		found := 0
		paths, _ := filepath.Glob(filepath.Join(m.StateDir, "events", "2*"))
		for _, path := range paths {
			data, _ := os.ReadFile(path)
			found += strings.Count(string(data), text)
		}
		return found >= count
	})
}

func cutPower(m *harness.Machine, daemon *harness.Process) {
	daemon.Stop(syscall.SIGKILL)
	m.Reboot()
}

func TestAResumeIsOwedExactlyWhenTheAskWentOut(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	m := harness.NewMachineWithQuickDisk(t, withUndo(`handlers:
- {name: absent, signal: INT, process: {pidfile: none.pid}, until: {exit: true}, undo}
- {name: optional-absent, command: "true", process: {pidfile: none.pid}, optional: true, undo}
- {name: delayed, type: drain, delay: 20s, timeout: 50ms, command: "true", undo}
- {name: refused, http: "http://127.0.0.1:1/", timeout: 300ms, undo}
- {name: no-program, command: [/nonexistent/program], undo}
- {name: failed, command: "false", undo}
- {name: rejected, http: "`+server.URL+`", undo}
- {name: skipped, type: flush, paths: [/nonexistent], command: "true", optional: true, undo}
- {name: waited, type: drain, delay: 1ms, undo}`))
	report := m.Start("rehearse", "--yes", "--json").Report()
	harness.WantResults(t, report, "absent=failed optional-absent=skipped delayed=timeout refused=timeout no-program=failed failed=failed rejected=failed skipped=skipped waited=ok")
	const want = "failed rejected skipped waited"
	if got := resumedOn(m); got != want {
		t.Errorf("after a rehearsal: resumed %q, want %q", got, want)
	}
	m.Write("resumed", "")
	m.Preempt()
	m.Reboot()
	m.Daemon()
	awaitSettled(t, m)
	if got := resumedOn(m); got != want {
		t.Errorf("after a boot: resumed %q, want %q", got, want)
	}
}

func TestAPowerCutResumesOnlyWhatWasAsked(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, withUndo(`budget: 10m
maintenance_lead: 1h
handlers:
- {name: in-delay, type: drain, delay: 5m, command: "true", undo}
- {name: refused, http: "http://127.0.0.1:1/", undo}
- {name: late-server, http: {url: /pause, socket: $DIR/late.sock}, undo}
- {name: past-delay, type: drain, delay: 10ms, command: touch $DIR/asked, until: {file: never}, undo}`))
	daemon := m.Daemon()
	m.Metadata.Preempt()
	m.AwaitFile("asked")
	// Not past-delay: on a busy machine, its delay can be over before it looks.
	for _, name := range []string{"in-delay", "refused", "late-server"} {
		awaitRecord(t, m, `"handler":"`+name+`","memo":{"key":"disturbed","value":"no"`, 1)
	}
	listener, err := net.Listen("unix", m.Path("late.sock"))
	harness.Must(t, err)
	defer listener.Close()
	awaitRecord(t, m, `"value":"yes"`, 2)
	cutPower(m, daemon)
	m.Daemon()
	awaitSettled(t, m)
	if got := resumedOn(m); got != "late-server past-delay" {
		t.Errorf("resumed %q", got)
	}
}

func TestAResumeGetsTheUnitsThatTheAskReached(t *testing.T) {
	t.Parallel()
	m := harness.NewMachineWithQuickDisk(t, `handlers:
- {name: db, signal: TERM, process: {pidfile: db.pid}, until: {exit: true}, resume: 'echo ${SPOT_UNITS-unset} >$DIR/db'}
- {name: other, command: "true", resume: 'echo ${SPOT_UNITS-unset} >$DIR/other'}`)
	job := harness.Start(t, m.Command("sleep", "600"))
	m.Write("db.pid", fmt.Sprint(job.PID()))
	unit := fmt.Sprintf("spot-agent-test@%d.service", job.PID())
	joinCgroup(t, job, unit)
	harness.WantResults(t, m.Preempt(), "db=ok other=ok")
	m.Reboot()
	m.Daemon()
	awaitSettled(t, m)
	if db, other := m.Read("db"), m.Read("other"); db != unit || other != "unset" {
		t.Errorf("SPOT_UNITS is %q and %q", db, other)
	}
}

// joinCgroup puts a process in a new cgroup below the test's own.
func joinCgroup(t *testing.T, p *harness.Process, name string) {
	t.Helper()
	own, _ := os.ReadFile("/proc/self/cgroup")
	_, below, _ := strings.Cut(string(own), "0::")
	if strings.Contains(below, ".service") || strings.Contains(below, ".scope") {
		t.Skip("the test runs in a unit, which hides any below it")
	}
	roots := slices.DeleteFunc([]string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}, func(root string) bool {
		_, err := os.Stat(filepath.Join(root, "cgroup.controllers"))
		return err != nil
	})
	if len(roots) == 0 {
		t.Skip("needs cgroup v2")
	}
	dir := filepath.Join(roots[0], strings.TrimSpace(below), name)
	if os.Mkdir(dir, 0o755) != nil {
		t.Skip("needs to make a cgroup")
	}
	t.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		_ = os.Remove(dir)
	})
	harness.Must(t, os.WriteFile(filepath.Join(dir, "cgroup.procs"), fmt.Append(nil, p.PID()), 0o600))
}
