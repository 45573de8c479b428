package summary

import (
	"testing"
	"time"

	"spot-agent/internal/fleet/format"
	"spot-agent/internal/job"
)

func sim(phase job.Phase, age time.Duration) format.Job {
	return format.Job{Name: "sim", Upload: "gs://bucket/sim", State: string(phase), Since: ago(age)}
}

func describeJob(j Job) string { return string(j.Status) + " on " + j.VM.Name }

// This package may not import job, so it spells the states itself.
func TestEveryStateOfAJob(t *testing.T) {
	for _, phase := range []job.Phase{job.Starting, job.Running, job.Waiting, job.Retrying, job.Finishing, job.Stopped, job.Finished, job.Failed, job.Refused, job.Replaced, job.New} {
		status := map[job.Phase]JobStatus{job.Finished: JobFinished, job.Failed: JobFailed}[phase]
		if phase.IsLive() {
			status = JobRunning
		} else if status == "" {
			status = JobOther
		}
		want(t, string(phase), summarize(t, heard("a", minute, sim(phase, hour))).Jobs[0].Status, status)
	}
}

func TestAJobAcrossVMs(t *testing.T) {
	local := format.Job{Name: "sim", State: string(job.Running)}
	finished := heard("a", minute, sim(job.Finished, 4*hour))
	for name, c := range map[string]struct {
		stored []storable
		want   []string
	}{
		"carried on":          {[]storable{heard("a", 5*hour, sim(job.Running, 6*hour)), heard("b", minute, sim(job.Running, hour))}, []string{"running on b"}},
		"its VM has gone":     {[]storable{heard("a", 9*minute, sim(job.Running, hour)), preempted("a", minute)}, []string{"other on a"}},
		"taken over":          {[]storable{heard("a", minute, sim(job.Replaced, 6*hour)), heard("b", 5*hour, sim(job.Running, 6*hour))}, []string{"other on b"}},
		"finished":            {[]storable{finished, heard("b", 5*hour, sim(job.Running, 6*hour)), heard("c", 0, sim(job.New, 0))}, []string{"finished on a"}},
		"about to learn so":   {[]storable{finished, heard("b", 0, sim(job.Starting, 0))}, []string{"finished on a"}},
		"run again":           {[]storable{finished, heard("b", 30*minute, sim(job.Running, hour))}, []string{"running on b"}},
		"run again, and gone": {[]storable{finished, heard("b", 3*hour, sim(job.Waiting, 3*hour))}, []string{"other on b"}},
		"slow to give way":    {[]storable{finished, heard("b", 3*hour, sim(job.Running, 6*hour))}, []string{"finished on a"}},
		"retried":             {[]storable{finished, heard("b", 0, sim(job.Failed, 5*hour))}, []string{"finished on a"}},
		"with no upload":      {[]storable{heard("a", 0, local), heard("b", 0, local)}, []string{"running on a", "running on b"}},
	} {
		want(t, name, each(summarize(t, c.stored...).Jobs, describeJob), c.want)
	}
}

func TestAWindowLeavesOutTheJobsThatEndedBeforeIt(t *testing.T) {
	s := query{since: hour}.of(t,
		heard("ended before", minute, format.Job{Name: "a", State: string(job.Finished), Since: ago(2 * hour)}),
		heard("ended in it", minute, format.Job{Name: "b", State: string(job.Failed), Since: ago(30 * minute)}),
		heard("began before", minute, format.Job{Name: "c", State: string(job.Running), Since: ago(9 * hour)}),
		// The end still speaks for the VMs that had the job earlier.
		heard("preempted", 100*minute, sim(job.Running, 9*hour)), preempted("preempted", 99*minute), heard("took over", minute, sim(job.Finished, 70*minute)),
	)
	want(t, "jobs", each(s.Jobs, describeJob), []string{"failed on ended in it", "running on began before"})
}
