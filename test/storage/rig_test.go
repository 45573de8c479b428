package storage

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const (
	mib       = 1 << 20
	bucketURL = "gs://" + gcstest.Bucket + "/run"
	upload    = "upload: " + bucketURL
	// restoring is the usual pair of keys.
	restoring = upload + ", restore: true"
)

type files = map[string]string

var random = archivetest.Random

// vm is a machine with one checkpoint handler, "job", whose path is data.
type vm struct {
	*harness.Machine
	t    *testing.T
	data string
}

func start(t *testing.T) *gcstest.Server {
	t.Parallel()
	return gcstest.Start(t, gcstest.Options{})
}

// newVM shares nothing with other VMs but the server. keys are the handler's.
func newVM(t *testing.T, server *gcstest.Server, keys string) vm {
	v := vm{Machine: harness.NewMachine(t, ""), t: t}
	v.data = v.Path("data")
	v.Env = append(v.Env, gcs.EmulatorEnv+"="+server.Host, "HOME="+v.Dir, "GOOGLE_APPLICATION_CREDENTIALS=")
	v.Env = append(v.Env, "GORACE=atexit_sleep_ms=0") // or each of these many short runs takes a second
	v.configure("", keys)
	return v
}

// configure gives the handlers minutes, so that a loaded machine cuts none.
func (v vm) configure(settings, keys string) {
	v.Configure("budget: 10m\n" + settings + "\nhandlers:\n- {name: job, type: checkpoint, path: " + v.data + ", " + keys + "}")
}

func (v vm) write(f files) { archivetest.Write(v.t, v.data, f) }

func (v vm) tree() map[string]string { return archivetest.Describe(v.t, v.data) }

// preempt runs one event to the given result, and reboots.
func (v vm) preempt(want event.Result) event.Outcome {
	v.t.Helper()
	report := v.Preempt()
	harness.WantResults(v.t, report, "job="+string(want))
	v.Reboot()
	return report.Handlers[0].Outcome
}

// restore returns what the command printed.
func (v vm) restore(wantStatus int, args ...string) string {
	v.t.Helper()
	return v.Run(wantStatus, append([]string{"restore"}, args...)...).Stdout.String()
}

func (v vm) expect(want map[string]string) {
	v.t.Helper()
	if diff := cmp.Diff(want, v.tree()); diff != "" {
		v.t.Errorf("the tree differs (-want +got):\n%.3000s", diff)
	}
}

// expectFinding runs doctor, and returns all that it found.
func (v vm) expectFinding(check string, status finding.Status, text string) []finding.Finding {
	v.t.Helper()
	doctor := v.Start("doctor", "--json")
	doctor.Wait()
	var answer struct{ Checks []finding.Finding }
	harness.Must(v.t, json.Unmarshal([]byte(doctor.Stdout.String()), &answer))
	if !slices.ContainsFunc(answer.Checks, func(f finding.Finding) bool {
		return f.Check == check && f.Status == status && strings.Contains(f.Message+" -> "+f.Remedy, text)
	}) {
		v.t.Errorf("doctor has no %s %s with %q", status, check, text)
	}
	return answer.Checks
}

// expectLatest restores on a new VM.
func expectLatest(t *testing.T, server *gcstest.Server, want map[string]string) {
	t.Helper()
	fresh := newVM(t, server, restoring)
	if said := fresh.restore(0); strings.Contains(said, "damaged") {
		t.Error(said)
	}
	fresh.expect(want)
}

func expectText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

// inflict gives a fault to each request of one kind whose object has inName in its name.
func inflict(server *gcstest.Server, op gcstest.Op, inName string, fault gcstest.Fault) {
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == op && strings.Contains(r.Object, inName) {
			return fault
		}
		return nil
	})
}

// packsWith lists the packs that hold this text.
func packsWith(server *gcstest.Server, text string) []string {
	return slices.DeleteFunc(server.Names("run/"+format.PackFolder), func(pack string) bool {
		return !strings.Contains(string(server.Get(pack)), text)
	})
}
