//go:build vm && dist

package vm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/test/internal/harness"
)

// releasedConfig is put together from the release's manual. One handler fails, so
// that the record has an error and a command's output too.
const releasedConfig = unhurried + `listen: 127.0.0.1:9740
handlers:
  - name: job
    type: checkpoint
    signal: SIGUSR1
    process: {pidfile: /var/lib/job/pid}
    until: {file: /var/lib/job/checkpoint/progress}
    path: /var/lib/job/checkpoint
    upload: gs://my-bucket/job
    restore: true
    every: 1h
    keep: 10
  - name: queue
    type: drain
    command: note paused for $SPOT_REASON
    resume: note unpaused
  - name: broken
    command: echo no route; exit 3
  - name: disks
    type: flush`

const releasedResults = "preemption job=ok queue=ok broken=failed disks=ok"

// TestUpgrade runs its cases one after another, on one boot of the release.
func TestUpgrade(t *testing.T) {
	released := releasedSnapshot(t)
	t.Run("Deb", func(t *testing.T) {
		g := startReleased(t, released, byDeb, releasedConfig)
		work := upgradeAfterWork(t, g, byDeb)
		carryOnAfterUpgrade(t, g, work)
		goBackToRelease(t, g)
	})
	t.Run("RPM", func(t *testing.T) { upgradeAfterWork(t, startReleased(t, released, byRPM, releasedConfig), byRPM) })
	t.Run("Archive", func(t *testing.T) {
		upgradeAfterWork(t, startReleased(t, released, byArchive, releasedConfig), byArchive)
	})
	t.Run("RefusedConfig", func(t *testing.T) { upgradeWithRefusedConfig(t, released) })
	t.Run("StopAndStartShowsAGap", func(t *testing.T) { upgradeWithAGap(t, released) })
}

// releasedWork is what the release wrote and showed.
type releasedWork struct {
	// reports is "report --json" and records the files behind it, for a rehearsal and a preemption.
	reports, records string
	listing          jsonFields
	// folders describes the job's folder at each checkpoint, by its ID.
	folders map[string]string
}

// allRecords prints the records' bytes but for two things. This release adds a line that names the VM.
// And any restart writes the last record again from the journal, which has its own reading of the uptime.
const allRecords = `sed -e '/^$/d' -e '/^{"kind":"identified"/d' -e 's/,"uptime_ms":[0-9.]*//' /var/lib/spot-agent/events/*.jsonl`

// awaitRecorded waits until that many events have an entry of this kind.
func awaitRecorded(g *Guest, kind string, events int) {
	g.t.Helper()
	g.Await(fmt.Sprintf(`[ $(grep -ls '"kind":"%s"' /var/lib/spot-agent/events/*.jsonl | wc -l) = %d ]`, kind, events))
}

func workWithRelease(t *testing.T, g *Guest) releasedWork {
	t.Helper()
	work := releasedWork{folders: map[string]string{}}
	noteFolder := func() { work.folders[listCheckpoints(t, g).Checkpoints[0].ID] = describeFolder(g, exampleCheckpoint) }
	startExampleJob(t, g)
	askInstalled(g, "rehearse --yes", 1)
	noteFolder()
	simulate(g, "preempt")
	awaitRecorded(g, "finished", 2)
	noteFolder()
	simulate(g, "spare")
	awaitRecorded(g, "settled", 2)
	want(t, "the release's event", results(t, askInstalled(g, "report --json", 1)), releasedResults)
	want(t, "the release's checkpoints", fmt.Sprint(len(work.folders)), "2")

	work.reports, work.records = askInstalled(g, "report --all --json", 1), g.Run(allRecords)
	work.listing = fieldsOf(t, askInstalled(g, "restore --list --json", 0))
	return work
}

func listCheckpoints(t *testing.T, g *Guest) restore.Listing {
	t.Helper()
	var listing restore.Listing
	harness.Must(t, json.Unmarshal([]byte(askInstalled(g, "restore --list --json", 0)), &listing))
	return listing
}

func upgradeAfterWork(t *testing.T, g *Guest, format packageFormat) releasedWork {
	t.Helper()
	const job = "systemctl show -P InvocationID job"
	work := workWithRelease(t, g)
	before, story, jobRun := fieldsOf(t, askInstalled(g, "status --json", 0)), g.Run("cat /data/log"), g.Run(job)
	ledger := fieldsOf(t, g.Run("cat /var/lib/spot-agent/checkpoints/*.ledger.json"))
	text := askInstalled(g, "report --all", 1)

	wantHeldThroughout(t, g, format.upgrade)

	status := fieldsOf(t, askInstalled(g, "status --json", 0))
	t.Logf("upgraded from %s to %s", before[".version"], status[".version"])
	if status[".version"] == before[".version"] {
		t.Fatal("the release is still running")
	}
	want(t, "what handlers did", g.Run("cat /data/log"), story)
	want(t, "the job's run", g.Run(job), jobRun)
	want(t, "the units", g.Run("systemctl is-enabled spot-agent spot-agent-restore"), "enabled\nenabled")
	want(t, "logind's packaged drop-in", g.Run("find /usr/lib/systemd /usr/local -path '*logind.conf.d/*spot-agent*'"), "")

	want(t, "the config", g.Run("cat /etc/spot-agent/config.yaml"), releasedConfig)
	want(t, "the config's folder", g.Run("ls -A /etc/spot-agent"), "conf.d\nconfig.yaml")
	want(t, "the daemon's fallback", status[".fallback"], "")
	for _, part := range []string{".plan", ".listen", ".ready", ".lock", ".last_event"} {
		wantFieldsKept(t, "status "+part, status.below(part), before.below(part))
	}
	wantFieldsKept(t, "the ledger", status.below(".checkpoints[0].last_good"), ledger.below(".last_good"))

	wantSameText(t, "the records", g.Run(allRecords), work.records)
	wantSameText(t, "report --json", askInstalled(g, "report --all --json", 1), work.reports)
	wantSameText(t, "report", askInstalled(g, "report --all", 1), text)
	wantFieldsKept(t, "restore --list", fieldsOf(t, askInstalled(g, "restore --list --json", 0)), work.listing)
	wantCheckpointsWhole(t, g, work)
	return work
}

// wantCheckpointsWhole fetches copies, which leaves the VM's state as it is.
func wantCheckpointsWhole(t *testing.T, g *Guest, work releasedWork) {
	t.Helper()
	for id, folder := range work.folders {
		askInstalled(g, "restore --from gs://my-bucket/job --to /data/copy --checkpoint "+id, 0)
		wantSameText(t, "checkpoint "+id, describeFolder(g, "/data/copy"), folder)
		g.Run("rm -r /data/copy")
	}
}

// carryOnAfterUpgrade preempts the upgraded VM, and takes its job to an empty disk.
func carryOnAfterUpgrade(t *testing.T, g *Guest, work releasedWork) {
	t.Helper()
	previous := listCheckpoints(t, g).Checkpoints[0]
	g.Run(": >/data/log")
	simulate(g, "preempt")
	g.Button()
	disk := g.Off()
	step, _, _ := strings.Cut(disk.Read(exampleCheckpoint+"/progress"), " ")
	g.Boot()
	awaitRecorded(g, "settled", 3)
	want(t, "the event after the upgrade", results(t, askInstalled(g, "report --json", 1)), releasedResults)
	want(t, "resumes", g.Run("grep -cx unpaused /data/log"), "1")
	reports := strings.Split(askInstalled(g, "report --all --json", 1), "\n")
	for report := range strings.SplitSeq(work.reports, "\n") {
		if !slices.Contains(reports, report) {
			t.Errorf("this report of the release is gone or has changed: %s", report)
		}
	}

	wantFollowing(t, listCheckpoints(t, g), previous.ID)

	saved := describeFolder(g, exampleCheckpoint)
	g.Run(`systemctl stop job spot-agent spot-agent-restore; rm -r /var/lib/job /var/lib/spot-agent /data/job.out
		systemctl start job`)
	g.Await("grep -qs starting /data/job.out")
	want(t, "the job on an empty disk", g.Run("grep starting /data/job.out"), "starting after step "+step)
	wantSameText(t, "the new checkpoint", describeFolder(g, exampleCheckpoint), saved)
	wantCheckpointsWhole(t, g, work)
}

// wantFollowing checks that new checkpoints follow the release's last. There are two if the job is
// slow to answer. Had the release's note of its own upload been lost, they would be set aside.
func wantFollowing(t *testing.T, listing restore.Listing, released string) {
	t.Helper()
	kept := listing.Checkpoints
	added := slices.IndexFunc(kept, func(c archive.Checkpoint) bool { return c.ID == released })
	if added < 1 {
		t.Fatalf("want a checkpoint after %s in %+v", released, kept)
	}
	for i, checkpoint := range kept[:added] {
		if parent := kept[i+1]; checkpoint.Parent != parent.ID || checkpoint.Line != parent.Line || checkpoint.Aside {
			t.Errorf("%+v does not follow %+v", checkpoint, parent)
		}
		if checkpoint.NewBytes >= 1<<20 {
			t.Errorf("%d bytes were new, although the release had stored the large file", checkpoint.NewBytes)
		}
	}
}

// goBackToRelease follows the changelog, on a VM that has uploaded since the upgrade.
func goBackToRelease(t *testing.T, g *Guest) {
	t.Helper()
	g.Run("systemctl start spot-agent")
	awaitProtection(g)
	askInstalled(g, "rehearse --yes", 1)
	report := fieldsOf(t, askInstalled(g, "report --json", 1))
	wantHeldThroughout(t, g, "dpkg -i /opt/test/spot-agent_released.deb </dev/null")
	wantFieldsKept(t, "a newer record in the release", report, fieldsOf(t, askInstalled(g, "report --json", 1)))

	folder := describeFolder(g, exampleCheckpoint)
	harness.WantText(t, askInstalled(g, "restore --force", 1), "newer")
	wantSameText(t, "the folder after the release refused its store", describeFolder(g, exampleCheckpoint), folder)
	g.Run("sed -i s,my-bucket/job,my-bucket/again, /etc/spot-agent/config.yaml; systemctl restart spot-agent")
	harness.WantText(t, askInstalled(g, "rehearse --yes", 1), "uploaded")
	if kept := listCheckpoints(t, g).Checkpoints; len(kept) != 1 || kept[0].Aside {
		t.Errorf("the new prefix has %+v", kept)
	}
}

// upgradeWithRefusedConfig follows the changelog: the release stays armed until the config is
// mended, and the new agent runs the resume that the release owed.
func upgradeWithRefusedConfig(t *testing.T, released *Snapshot) {
	g := startReleased(t, released, byDeb, "handlers: [{name: queue, type: drain, command: note paused, resume: note unpaused}]")
	agent := g.Run(mainPID)
	g.Run("chgrp alice /etc/spot-agent/config.yaml; chmod g+w /etc/spot-agent/config.yaml; systemctl reload spot-agent")
	harness.WantText(t, g.Run(byDeb.upgrade), "chmod", "systemctl restart spot-agent")
	want(t, "the agent's process", g.Run(mainPID), agent)
	harness.WantText(t, askInstalled(g, "status", 0), "held, and good for 30s")

	// The guard and shutdown scripts now reach the old daemon with the new program.
	simulate(g, "preempt")
	g.Await(noted("paused"))
	askInstalled(g, "trigger --if-running", 0)
	g.Run("chmod g-w /etc/spot-agent/config.yaml; systemctl restart spot-agent")
	want(t, "the story before the VM is spared", g.Run("cat /data/log"), "paused")
	simulate(g, "spare")
	awaitRecorded(g, "settled", 1)
	wantStory(t, g.Run("cat /data/log"), "paused", "unpaused")
}
