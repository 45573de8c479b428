package handlers

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/internal/archive/archivetest"
	"spot-agent/internal/event"
	"spot-agent/internal/gcs"
	"spot-agent/internal/gcs/gcstest"
	"spot-agent/internal/strict"
)

func TestAMarkerAloneCountsOnlyRightAfterAPeriodicSave(t *testing.T) {
	t.Setenv(gcs.EmulatorEnv, gcstest.Start(t, gcstest.Options{}).Host)
	dir, state := t.TempDir(), t.TempDir()
	log, _ := test.NewNullLogger()
	h := &checkpoint{spec: &Spec{Name: "job"}, Path: strict.Path(dir + "/data"), offsite: offsite{Upload: "gs://" + gcstest.Bucket + "/run"}}
	h.Every = time.Hour
	for i, step := range []struct {
		reason          event.Reason
		write, evidence string
		later           time.Duration
		ok              bool
	}{
		{event.Periodic, "data/model", "done", 0, true}, // it may be a stale folder's first upload
		{event.Preemption, "done", "done", 0, false},
		{event.Periodic, "data/model", "done", 0, true},
		{event.Preemption, "done", "done", 0, true},
		{event.Preemption, "done", "done", 0, false},
		{event.Periodic, "data/model", "done", 0, true},
		{event.Preemption, "done", "done", 2 * time.Hour, false},
		{event.Periodic, "data/model", "done", 0, true},
		{event.Periodic, "done", "done", 0, false},
		{event.Preemption, "done", "done", 0, false},
		{event.Preemption, "done", "data/model", 0, true},
	} {
		archivetest.Write(t, dir, map[string]string{step.write: strings.Repeat("x", i+1)})
		turn := &Turn{
			Reason: step.reason, StateDir: state, Log: log, Started: time.Now().Add(step.later),
			Deadline: func() time.Time { return time.Now().Add(time.Minute) },
		}
		_, err := h.upload(t.Context(), turn, []string{filepath.Join(dir, step.evidence)})
		if (err == nil) != step.ok || err != nil && !strings.Contains(err.Error(), "outside") {
			t.Errorf("step %d, %+v: %v", i, step, err)
		}
	}
}
