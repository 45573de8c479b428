//go:build recipes

package recipes

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"spot-agent/test/internal/harness"
)

// melt runs an input through a shell script, which has the arguments of lmp in "$@".
func melt(script, input string) steppedJob {
	return steppedJob{
		recipe:      "lammps",
		folder:      "/srv/lammps",
		stepLine:    regexp.MustCompile(`(?m)^ +(\d+)(?: +-?[\d.]+){5} *\n`),
		printsStart: true,
		stride:      200,
		start: func(h *host, folder string, steps, saveEvery int) *harness.Process {
			harness.Must(h.t, os.MkdirAll(folder, 0o755))
			cmd := h.Command("stdbuf", "--output=L", "sh", "-c", script, "sh", "-in", input, "-log", "none",
				"-var", "steps", strconv.Itoa(steps), "-var", "save_every", strconv.Itoa(saveEvery))
			cmd.Dir = folder
			session, err := os.MkdirTemp("/run", "mpi")
			harness.Must(h.t, err)
			// Open MPI would look for an interface other than loopback, start a daemon, and race other runs for one folder in /tmp.
			cmd.Env = append(cmd.Env, "OMPI_MCA_btl=self,vader", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_orte_tmpdir_base="+session)
			return harness.Start(h.t, cmd)
		},
		// The data file has every position and velocity in full.
		result: func(h *host, job *harness.Process, folder string) string {
			return h.run("sh", "-c", `cd "$0" && sha256sum final.data frame.*`, folder)
		},
	}
}

func TestLAMMPSFinishesOnAnotherVM(t *testing.T) {
	onHost(t, "lammps", melt(`exec lmp "$@"`, example("lammps/in.melt")).wholeRound)
}

// Ranks that share a busy core take minutes.
func TestExtraLAMMPSOnTwoRanksFinishesOnAnotherVM(t *testing.T) {
	const mpirun = `exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 -np 2 lmp "$@"`
	onHost(t, "lammps", melt(mpirun, example("lammps/in.melt")).wholeRound)
}

// Most inputs use the command `restart`, which writes in place.
func TestLAMMPSFinishesFromItsOwnRestartFiles(t *testing.T) {
	t.Parallel()
	const fromTheNewest = ` -var from "$(ls -t restart.* 2>/dev/null | head -n 1 | grep . || echo none)"`
	for name, files := range map[string]string{"numbered": "restart.*", "toggled": "restart.a restart.b"} {
		t.Run(name, func(t *testing.T) {
			job := melt(`exec lmp "$@" -var files '`+files+`'`+fromTheNewest, testdata("in.restarts"))
			onHost(t, job.recipe, job.wholeRound)
		})
	}
}

func TestLAMMPSRunsAgainAfterARehearsal(t *testing.T) {
	job := melt(`exec lmp "$@"`, example("lammps/in.melt"))
	onHost(t, job.recipe, func(h *host) {
		h.restore("nothing_saved")
		first, _ := job.resume(h, 0, never)
		h.Run(0, "rehearse", "--yes")
		mustSucceed(t, first)
		halted := job.lastStep(h, first)
		if from := job.finish(h, halted+3*job.stride); from != halted || from == 0 {
			t.Errorf("it halted at step %d, and resumed at %d", halted, from)
		}
	})
}
