package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// wantFindings checks doctor's exit status, and findings such as "fail process job".
func wantFindings(t *testing.T, m *harness.Machine, status int, want ...string) {
	t.Helper()
	var answer struct{ Checks []finding.Finding }
	harness.Must(t, json.Unmarshal([]byte(m.Run(status, "doctor", "--json").Stdout.String()), &answer))
	var got []string
	for _, f := range answer.Checks {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.Status, " ", f.Check, " ", f.Handler)))
		expect(t, f.Message+" has a remedy", f.Remedy != "", f.Status != finding.Pass)
	}
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("no finding %q in %+v", line, answer.Checks)
		}
	}
}

func TestDoctorFollowsAMachineIntoHealth(t *testing.T) {
	const config = patient + "handlers: {name: job, type: checkpoint, signal: USR1, process: {pidfile: job.pid}, until: {file: saved}}"
	m := newMachine(t, config)
	wantFindings(t, m, 1, "ok metadata", "ok spot", "fail daemon", "fail process job")
	if _, err := os.Stat(m.StateDir); err == nil {
		t.Error("doctor made state_dir")
	}
	startJob(t, m, `trap 'echo asked >>saved' USR1`)
	m.Daemon()
	wantFindings(t, m, 0, "ok daemon", "ok watching", "ok process job", "warn duration")
	if m.Read("saved") != "" {
		t.Error("doctor had a side effect")
	}
	m.Run(0, "rehearse", "--yes")
	harness.Eventually(t, "the rehearsal's record", func() bool { return !strings.Contains(m.Run(0, "doctor").Stdout.String(), "never timed") })
	wantFindings(t, m, 0, "ok duration job")

	m.Metadata.Set(gce.Preemptible, "FALSE")
	m.Configure(config + "\nos_reserve: 6")
	wantFindings(t, m, 1, "warn spot", "fail daemon")
	m.Metadata.SetFault("", "503")
	harness.Eventually(t, "blindness", func() bool { return !m.Status().Watching })
	wantFindings(t, m, 1, "fail metadata", "fail watching")
}

func TestDoctorChecksWhatHandlersName(t *testing.T) {
	m := newMachine(t, `
handlers:
  - {name: deaf, type: checkpoint, signal: USR2, process: {pidfile: job.pid}}
  - {name: program, command: no-such-program now, user: no-such-user, dir: absent}
  - {name: snap, command: [$DIR/gcloud]}
  - {name: secret, http: {url: 'http://127.0.0.1:1', headers: {A: '${file:$DIR/absent}'}}}
  - {name: optional, signal: TERM, process: {pidfile: absent}, optional: true}
  - {name: disks, type: flush, paths: absent}`)
	startJob(t, m, "printf '#!/bin/sh\n' >snap; chmod +x snap; ln -s snap gcloud")
	wantFindings(t, m, 1, "warn signal deaf", "warn evidence deaf", "fail executable program", "fail user program", "fail path program",
		"fail snap snap", "fail secret secret", "ok process optional", "fail path disks")
}
