package summary

import (
	"cmp"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fleet/load"
)

// JobStatus sorts the states of `job list` into four.
type JobStatus string

// The statuses, in the order in which jobs are listed.
const (
	JobFailed   JobStatus = "failed"
	JobOther    JobStatus = "other"
	JobFinished JobStatus = "finished"
	JobRunning  JobStatus = "running"
)

// Job is one job across all the VMs that have had it, as the VM that counts has it.
type Job struct {
	Status JobStatus `json:"status"`
	format.Job
	VM        event.Instance `json:"vm"`
	LastHeard time.Time      `json:"last_heard"`
	// Detail says why a job in a live state does not count as running.
	Detail string `json:"detail,omitempty"`
}

// jobsOf leaves out those that ended before the window, which a VM that stays repeats in each note.
func jobsOf(boots []Boot, window load.Window) []Job {
	type identity struct{ name, upload, vm string }
	sightings := map[identity][]Job{}
	for _, boot := range boots {
		for _, noted := range boot.note.Jobs {
			id := identity{name: noted.Name, upload: noted.Upload}
			if noted.Upload == "" {
				id.vm = boot.VM.Name
			}
			sightings[id] = append(sightings[id], jobOn(boot, noted))
		}
	}
	jobs := []Job{}
	for _, all := range sightings {
		if job := decide(all); !job.isOver() || window.Holds(job.began()) {
			jobs = append(jobs, job)
		}
	}
	order := []JobStatus{JobFailed, JobOther, JobFinished, JobRunning}
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(slices.Index(order, a.Status)-slices.Index(order, b.Status), b.began().Compare(a.began()),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Upload, b.Upload), cmp.Compare(a.VM.Name, b.VM.Name))
	})
	return jobs
}

func jobOn(boot Boot, noted format.Job) Job {
	job := Job{Status: JobOther, Job: noted, VM: boot.VM.Instance, LastHeard: boot.note.WrittenAt}
	switch {
	case job.isOver():
		job.Status = JobStatus(noted.State)
	case !job.isAtWork() && noted.State != "starting" && noted.State != "finishing":
	case boot.state == isRunning:
		job.Status = JobRunning
	case boot.state == isStopped:
		job.Detail = "its agent was stopped"
	default:
		job.Detail = "its VM has gone"
	}
	return job
}

func (j Job) isOver() bool { return j.State == string(JobFinished) || j.State == string(JobFailed) }

// isAtWork leaves out starting and finishing, through which the keeper of a finished job passes too.
func (j Job) isAtWork() bool {
	return j.State == "running" || j.State == "waiting" || j.State == "retrying"
}

// hasRunSince does not count a VM that was only slow to give way, and has gone since.
func (j Job) hasRunSince(end time.Time) bool {
	return j.isAtWork() && (j.began().After(end) || j.Status == JobRunning && j.LastHeard.After(end))
}

func (j Job) began() time.Time { return cmp.Or(j.Since, j.LastHeard) }

// decide picks the VM whose word on a job counts.
func decide(sightings []Job) Job {
	if ends := filter(sightings, Job.isOver); len(ends) > 0 {
		// An end is dated by itself, since its VM repeats it in every later note.
		end := slices.MaxFunc(ends, func(a, b Job) int { return a.began().Compare(b.began()) })
		sightings = filter(sightings, func(j Job) bool { return j.hasRunSince(end.began()) })
		if len(sightings) == 0 {
			return end
		}
	}
	return slices.MaxFunc(sightings, func(a, b Job) int { return cmp.Or(a.weight()-b.weight(), a.LastHeard.Compare(b.LastHeard)) })
}

// weight is least for a VM that only knows that the job is not there.
func (j Job) weight() int {
	switch {
	case j.Status == JobRunning:
		return 2
	case j.State == "replaced", j.State == "new":
		return 0
	}
	return 1
}
