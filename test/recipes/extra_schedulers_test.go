//go:build recipes

package recipes

import (
	"os"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

// savingJob saves on SIGTERM, and takes a moment over it.
const savingJob = `#!/bin/sh
trap 'sleep 1; echo saved >$DIR/saved; exit' TERM
touch $DIR/started
while :; do sleep 0.1; done
`

// spare waits until a daemon has handled a preemption, lets check look, and
// then waits for the resumes.
func (h *host) spare(want string, check func()) {
	agent := h.Daemon()
	h.Metadata.Preempt()
	agent.AwaitLog("all handlers have ended")
	harness.WantText(h.t, agent.Stderr.String(), want)
	h.t.Log(awaitMatch(h.t, agent, `time_left=\S+`)[0])
	harness.WantText(h.t, h.Read("saved"), "saved")
	check()
	harness.Must(h.t, os.Remove(h.Path("started")))
	h.Metadata.Spare()
	harness.Eventually(h.t, "the resumes", func() bool { return h.Status().Ready })
	h.Run(0, "report")
}

func startNomad(h *host) *harness.Process {
	nomad := h.start("nomad", "agent", "-config", testdata("nomad.hcl"))
	h.awaitOutput("ready", "nomad", "node", "status", "-self", "-t", "{{.Status}}")
	return nomad
}

func TestExtraNomadDrainsAndComesBack(t *testing.T) {
	onHost(t, "nomad", func(h *host) {
		startNomad(h)
		h.Write("job.sh", savingJob)
		h.Write("job.nomad", `job "web" {
  group "web" {
    task "web" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"
      config {
        command = "/bin/sh"
        args    = ["$DIR/job.sh"]
      }
    }
  }
}`)
		h.run("nomad", "job", "run", "-detach", "job.nomad")
		h.AwaitFile("started")
		h.spare("nomad=ok", func() {
			harness.WantText(t, h.run("nomad", "node", "status", "-self", "-t", "{{.SchedulingEligibility}}"), "ineligible")
		})
		h.AwaitFile("started")
	})
}

func startSlurm(h *host) (slurmd *harness.Process) {
	h.run("cp", testdata("slurm.conf"), h.Dir)
	h.Write("cgroup.conf", "CgroupPlugin=cgroup/v1\n") // it uses none, but fails to detect none
	h.Env = append(h.Env, "SLURM_CONF="+h.Path("slurm.conf"))
	h.run("mkdir", "/run/munge", "/srv/slurmctld", "/srv/slurmd")
	h.run("munged", "--force")
	h.start("slurmctld", "-D")
	slurmd = h.start("slurmd", "-D")
	h.awaitOutput("idle\n", "sinfo", "--noheader", "--format=%T")
	return slurmd
}

func TestExtraSlurmRequeuesAndComesBack(t *testing.T) {
	onHost(t, "slurm", func(h *host) {
		startSlurm(h)
		h.Write("job.sh", savingJob)
		h.run("sbatch", "job.sh")
		h.AwaitFile("started")
		h.spare("slurm=ok slurm-jobs=ok", func() {
			harness.WantText(t, h.run("squeue", "--noheader", "--format=%T"), "PENDING")
			harness.WantText(t, h.run("sinfo", "--noheader", "--format=%T"), "drained")
		})
		h.awaitOutput("idle", "sinfo", "--noheader", "--format=%T")
	})
}

func TestExtraNomadLeavesAnOperatorsNodeIneligible(t *testing.T) {
	onHost(t, "nomad", func(h *host) {
		nomad := startNomad(h)
		want := func(state string) {
			t.Helper()
			if got := h.run("nomad", "node", "status", "-self", "-t", `{{.SchedulingEligibility}} {{index .LastDrain.Meta "message"}}`); got != state {
				t.Fatalf("the node is %q, want %q", got, state)
			}
		}
		drain := func(message string) { h.run("nomad", "node", "drain", "-self", "-enable", "-yes", "-m", message) }
		undrain := func() { h.run("nomad", "node", "drain", "-self", "-disable", "-yes") }

		h.preempt("nomad=ok")
		want("ineligible spot-agent")
		cutPower(nomad)
		startNomad(h)
		h.bootAndResume()
		want("eligible spot-agent")

		h.run("nomad", "node", "eligibility", "-self", "-disable")
		h.Run(0, "rehearse", "--yes")
		want("ineligible spot-agent")

		drain("bad disk")
		h.Run(0, "rehearse", "--yes")
		want("ineligible bad disk")

		undrain()
		h.preempt("nomad=ok")
		drain("while it was away")
		h.bootAndResume()
		want("ineligible while it was away")
	})
}

func TestExtraSlurmLeavesAnAdminsNodeDrained(t *testing.T) {
	onHost(t, "slurm", func(h *host) {
		slurmd := startSlurm(h)
		state := []string{"--noheader", "--format=%T: %E"}

		// The controller marks a node that has rebooted unasked as down.
		h.preempt("slurm=ok slurm-jobs=ok")
		cutPower(slurmd)
		time.Sleep(time.Second) // it compares the boot with the node's last answer, in whole seconds
		h.start("slurmd", "-D", "-b")
		h.awaitOutput("State=DOWN", "scontrol", "show", "node", hostName)
		h.bootAndResume()
		h.awaitOutput("idle: none", "sinfo", state...)

		for _, by := range []string{"DRAIN", "DOWN"} {
			h.run("scontrol", "update", "NodeName="+hostName, "State="+by, "Reason=bad disk")
			h.Run(0, "rehearse", "--yes")
			harness.WantText(t, h.run("scontrol", "show", "node", hostName), by, "Reason=bad disk [")
			h.run("scontrol", "update", "NodeName="+hostName, "State=RESUME")
		}

		h.preempt("slurm=ok slurm-jobs=ok")
		h.run("scontrol", "update", "NodeName="+hostName, "State=DRAIN", "Reason=while it was away")
		h.bootAndResume()
		harness.WantText(t, h.run("sinfo", state...), "drained", "while it was away")
	})
}
