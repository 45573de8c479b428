//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

// aliceJob is a command that alice runs in a folder of her own, with a virtualenv active.
type aliceJob struct{ name, command, output string }

var (
	pythonJob   = aliceJob{"sim", "python3 sim.py text", "out.txt"}
	pipelineJob = aliceJob{"pipeline", "sh pipeline.sh", "out.gz"}
	encoderJob  = aliceJob{"encoder", "sh -c 'python3 sim.py sound | lame --quiet -r -m m - out.mp3'", "out.mp3"}
)

func (j aliceJob) folder() string { return "/home/alice/" + j.name }

// line is the one-liner.
func (j aliceJob) line(flags string) string {
	return fmt.Sprintf("spot-agent job run %s --freeze %s -- %s", j.name, flags, j.command)
}

func startWithAlice(t *testing.T) *Guest {
	g := start(t, unhurried)
	addAlicesTools(g)
	return g
}

func addAlicesTools(g *Guest) {
	g.Write("/etc/sudoers.d/alice", "alice ALL=NOPASSWD: ALL\nDefaults env_keep += GCE_METADATA_HOST\n")
	g.Run("runuser -u alice -- python3 -m venv --without-pip /home/alice/venv; mkdir /store; sync")
}

// inShell runs a script as alice would type it, in a folder that has the programs.
func inShell(g *Guest, folder, script string) string {
	g.t.Helper()
	g.Write("/data/typed.sh", fmt.Sprintf("mkdir -p %s; cd %[1]s; cp -n /opt/test/sim.py /opt/test/pipeline.sh .\n"+
		". ~/venv/bin/activate; export SEED=7 API_TOKEN=hunter2 GCE_METADATA_HOST=127.0.0.1:8169\n%s\n", folder, script))
	return g.Run("su - alice -c 'bash -e /data/typed.sh'")
}

// workTo lets the jobs do their stages up to this one.
func workTo(g *Guest, stage int, jobs ...aliceJob) {
	g.t.Helper()
	g.Run(fmt.Sprintf("for n in $(seq %d); do touch /data/gate-$n; done; sync -f /data", stage))
	for _, j := range jobs {
		g.Await(fmt.Sprintf(`[ "$(cat %s/stage 2>/dev/null)" = %d ] || %s`, j.folder(), stage, isIn(j, "refused|failed")))
	}
}

func isIn(j aliceJob, states string) string {
	return fmt.Sprintf("grep -qE '\"state\":\"(%s)\"' /var/lib/spot-agent/jobs/%s/state.json", states, j.name)
}

// awaitState fails as soon as the job's unit has ended in any other.
func awaitState(g *Guest, j aliceJob, state string) {
	g.t.Helper()
	g.Await(fmt.Sprintf("[ -e /run/spot-agent/jobs/%s/control.sock ] && { %s || ! systemctl -q is-active spot-job@%[1]s; }", j.name, isIn(j, state)))
	if _, err := g.Try(isIn(j, state)); err != nil {
		g.t.Fatalf("%s is not %s:\n%s", j.name, state, g.Run("spot-agent job logs "+j.name))
	}
}

// preempt sets the key and presses the button, and returns the disk of the guest once that is off.
func preempt(g *Guest) *Disk {
	g.t.Helper()
	simulate(g, "preempt")
	g.Button()
	return g.Off()
}

// wantSameAsUnbroken comes after the last stage.
func wantSameAsUnbroken(t *testing.T, g *Guest, j aliceJob, preemptions int) {
	t.Helper()
	awaitState(g, j, "finished")
	inShell(g, "/home/alice/unbroken-"+j.name, j.command)
	g.Run(fmt.Sprintf("test -s %s/%s; cmp %[1]s/%[2]s /home/alice/unbroken-%s/%[2]s", j.folder(), j.output, j.name))
	want(t, "the owner of the output", g.Run(fmt.Sprintf("stat -c %%U %s/%s", j.folder(), j.output)), "alice")
	harness.WantText(t, g.Run("spot-agent job list --json | grep '\"name\":\""+j.name+"\"'"), fmt.Sprintf(`"preemptions":%d,`, preemptions))
}

func TestOneLineCarriesAJobOverAPreemption(t *testing.T) {
	g := startWithAlice(t)
	said := inShell(g, pythonJob.folder(), "sudo "+pythonJob.line(""))
	harness.WantText(t, said, "runs in /home/alice/sim, as alice", "are frozen", "Job sim is running")
	want(t, "the config's mode", g.Run("stat -c '%a %U' /etc/spot-agent/conf.d/sim.yaml"), "600 root")
	workTo(g, 2, pythonJob)
	preempt(g)
	g.Boot()
	awaitState(g, pythonJob, "running")
	want(t, "the results", results(t, g.Run("spot-agent report --json")), "preemption sim=ok")
	workTo(g, 4, pythonJob)
	wantSameAsUnbroken(t, g, pythonJob, 1)
}

func TestExtraJobsLiveThroughThreePreemptionsAndASecondGuest(t *testing.T) {
	jobs := []aliceJob{pythonJob, pipelineJob, encoderJob}
	upload := func(j aliceJob) string {
		return "--upload file:///store/" + j.name + " --on-exit 'note " + j.name + " ended $SPOT_JOB_STATUS'"
	}
	first := startWithAlice(t)
	for _, j := range jobs {
		first.Run("mkdir /store/" + j.name)
		inShell(first, j.folder(), "sudo "+j.line(upload(j)))
	}
	workTo(first, 1, jobs...)
	// The power goes as soon as the handlers have ended, with no shutdown.
	simulate(first, "preempt")
	first.Await("spot-agent status --json | grep -q '\"phase\":\"ended\"'")
	first.Cut()
	first.Boot()
	for _, j := range jobs {
		awaitState(first, j, "running")
	}
	workTo(first, 2, jobs...)
	oldDisk := preempt(first)

	second := installed.Start(t)
	t.Cleanup(func() {
		if t.Failed() {
			explain(t, second)
		}
	})
	second.Write("/etc/spot-agent/config.yaml", unhurried)
	addAlicesTools(second)
	oldDisk.CopyTo(second.Cut(), "/store", "/store.tar")
	second.Boot()
	second.Run("tar -C / -xf /store.tar; curl -fsS -X PUT -d second 127.0.0.1:8169/simulate/keys/instance/name; systemctl restart spot-agent")
	for _, j := range jobs {
		// As in a startup script: root, in /, with no virtualenv.
		harness.WantText(t, second.Run("cd /; "+j.line(upload(j))), "runs in "+j.folder()+", as alice", "is running")
	}
	workTo(second, 3, jobs...)
	preempt(second)
	second.Boot()
	for _, j := range jobs {
		awaitState(second, j, "running")
	}
	workTo(second, 4, jobs...)
	for _, j := range jobs {
		wantSameAsUnbroken(t, second, j, 3)
		second.Await("! systemctl -q is-active spot-job@" + j.name)
		harness.WantText(t, second.Run("cd /; "+j.line(upload(j))), "has already finished")
		wantStory(t, second.Run("cat /data/log"), j.name+" ended 0")
	}
}

// stopWhen holds the agent's part of a job still once a condition is true, and puts all that it has written so far on the disk.
func stopWhen(g *Guest, condition string) {
	g.Write("/data/stop.sh", "until "+condition+"; do sleep 0.02; done\npkill -STOP -f '^spot-agent job init|^/usr/sbin/criu '; sync; touch /run/stopped\n")
	g.Run("systemd-run -q -p CPUSchedulingPolicy=fifo sh /data/stop.sh")
}

func TestExtraPowerCutsInTheDumpTheCommitAndTheThaw(t *testing.T) {
	const draft = "/home/alice/sim/.spot-job/sim/frozen/draft"
	j := aliceJob{"sim", "python3 sim.py text 150", "out.txt"}
	g := startWithAlice(t)
	inShell(g, j.folder(), "sudo "+j.line(""))
	cut := func(stillThere string) {
		g.Await("[ -e /run/stopped ]")
		g.Run(stillThere)
		g.Cut()
		g.Boot()
		awaitState(g, j, "running")
	}
	workTo(g, 1, j)
	g.Run("spot-agent save")
	for i, sign := range []string{"pages-2.img", "shm.tar"} {
		workTo(g, 2+i, j)
		stopWhen(g, "[ -e "+draft+"/"+sign+" ]")
		simulate(g, "preempt")
		cut("test -d " + draft)
		harness.WantText(t, g.Run("spot-agent job logs sim -n 20"), "took the folder back", "the job is thawed")
	}
	workTo(g, 3, j)
	simulate(g, "preempt")
	awaitState(g, j, "waiting")
	stopWhen(g, "pgrep -f '^/usr/sbin/criu restore' >/dev/null")
	simulate(g, "spare")
	cut("pgrep -f '^/usr/sbin/criu restore'")
	workTo(g, 4, j)
	wantSameAsUnbroken(t, g, j, 4)
}

func TestExtraAThawOnAnotherCPUIsRefusedAndKeepsTheImage(t *testing.T) {
	newer := []string{"-cpu", "Nehalem"}
	g := startWithAlice(t)
	g.Boot(newer...)
	inShell(g, pythonJob.folder(), "sudo "+pythonJob.line(""))
	workTo(g, 2, pythonJob)
	preempt(g)
	g.Boot()
	awaitState(g, pythonJob, "refused")
	harness.WantText(t, g.Run("spot-agent job list"), "not thawed", "Nehalem", "sse4_2", "The image is kept")
	g.Run("sync")
	g.Boot(newer...)
	awaitState(g, pythonJob, "running")
	workTo(g, 4, pythonJob)
	wantSameAsUnbroken(t, g, pythonJob, 2)
}

func TestExtraAJobsCommandsAndAnUpgradeWhileItIsFrozen(t *testing.T) {
	g := startWithAlice(t)
	inShell(g, pythonJob.folder(), "sudo "+pythonJob.line(""))
	workTo(g, 1, pythonJob)
	harness.WantText(t, inShell(g, pythonJob.folder(), "sudo "+pythonJob.line("")), "already running")
	harness.WantText(t, g.Run("spot-agent rehearse --yes"), "froze 1 process", "runs on")
	harness.WantText(t, g.Run("spot-agent doctor || true"), "criu froze and thawed a small job", "of memory takes about")
	harness.WantText(t, g.Run("spot-agent status"), "sim: running")

	workTo(g, 2, pythonJob)
	harness.WantText(t, g.Run("spot-agent job stop sim"), "is stopped")
	want(t, "the unit's result", g.Run("systemctl show -P Result spot-job@sim"), "success")
	g.Run(`libc=$(realpath /lib/x86_64-linux-gnu/libc.so.6); cp $libc $libc.new; echo newer >>$libc.new; mv $libc.new $libc
		dpkg -i /opt/test/spot-agent_*.deb`)
	g.Boot()
	awaitProtection(g)
	harness.WantText(t, g.Run("spot-agent job list"), "stopped")
	harness.WantText(t, g.Run("spot-agent job start sim"), "is running")
	harness.WantText(t, g.Run("spot-agent job logs sim"), "libc.so.6 has changed")

	// A second image holds the libc that is mounted for the job.
	workTo(g, 3, pythonJob)
	simulate(g, "preempt")
	awaitState(g, pythonJob, "waiting")
	simulate(g, "spare")
	awaitState(g, pythonJob, "running")
	workTo(g, 4, pythonJob)
	wantSameAsUnbroken(t, g, pythonJob, 1)

	harness.WantText(t, g.Run("spot-agent job remove sim"), "is removed")
	if status := g.Run("spot-agent status"); strings.Contains(status, "sim (job)") {
		t.Errorf("the daemon still has the job:\n%s", status)
	}
}
