//go:build vm && dist

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// packageFormat has the commands that put the release in place of its deb, and that upgrade it.
// Both dpkg and rpm are to refuse a package that is not newer, and nobody answers a prompt.
type packageFormat struct{ install, upgrade string }

var (
	byDeb = packageFormat{upgrade: "dpkg -i --refuse-downgrade --skip-same-version /opt/test/current.deb </dev/null"}
	byRPM = packageFormat{
		install: "dpkg -P spot-agent; rpm --force-debian --nodeps -i /opt/test/released.rpm",
		upgrade: "rpm --force-debian --nodeps -U /opt/test/current.rpm",
	}
	byArchive = packageFormat{
		install: "dpkg -P spot-agent; mkdir /opt/released; tar -C /opt/released -xf /opt/test/released.tar.gz; /opt/released/*/install.sh",
		upgrade: "mkdir /opt/current; tar -C /opt/current -xf /opt/test/spot-agent_current.tar.gz; /opt/current/*/install.sh",
	}
)

// releasedSnapshot is the usual guest, but with the release's deb. This commit's was never installed in it.
func releasedSnapshot(t *testing.T) *Snapshot {
	t.Helper()
	store, err := gcstest.FakeProgram()
	harness.Must(t, err)
	files, _ := filepath.Glob("testdata/*")
	files = append(files, store)
	links := t.TempDir()
	// setup.sh installs spot-agent_*.deb, and takes the simulator from spot-agent_*.tar.gz.
	for _, file := range []struct{ folder, pattern, name string }{
		{"RELEASED_DIST", "*_amd64.deb", "spot-agent_released.deb"},
		{"RELEASED_DIST", "*.x86_64.rpm", "released.rpm"},
		{"RELEASED_DIST", "*_amd64.tar.gz", "released.tar.gz"},
		{"DIST", "*_amd64.deb", "current.deb"},
		{"DIST", "*.x86_64.rpm", "current.rpm"},
		{"DIST", "*_amd64.tar.gz", "spot-agent_current.tar.gz"},
	} {
		found, _ := filepath.Glob(filepath.Join(os.Getenv(file.folder), file.pattern))
		if len(found) != 1 {
			t.Fatalf("want one %s in $%s: run make test-upgrade", file.pattern, file.folder)
		}
		link := filepath.Join(links, file.name)
		harness.Must(t, os.Symlink(found[0], link))
		files = append(files, link)
	}
	snapshot, err := NewSnapshot(os.Getenv("VM_IMAGE"), t.TempDir(), ". /opt/test/setup.sh", files...)
	harness.Must(t, err)
	return snapshot
}

// startReleased gives a test a guest in which the release runs with config, and holds its lock.
func startReleased(t *testing.T, released *Snapshot, format packageFormat, config string) *Guest {
	t.Helper()
	g := released.Start(t)
	t.Cleanup(func() {
		if t.Failed() {
			explain(t, g)
		}
	})
	g.Run(format.install)
	g.Write("/etc/spot-agent/config.yaml", config)
	for _, unit := range []string{"spot-agent", "spot-agent-restore"} {
		g.Write("/etc/systemd/system/"+unit+".service.d/bucket.conf", "[Service]\nEnvironment="+bucketInGuest+"\n")
	}
	g.Run("systemctl daemon-reload; systemctl restart spot-agent")
	awaitProtection(g)
	return g
}

const bucketInGuest = "STORAGE_EMULATOR_HOST=127.0.0.1:4443"

// askInstalled runs the installed spot-agent, and returns its standard output.
func askInstalled(g *Guest, arguments string, wantStatus int) string {
	g.t.Helper()
	return g.Run(fmt.Sprintf(`status=0; %s spot-agent %s 2>/run/stderr || status=$?
		[ $status = %d ] || { cat /run/stderr; echo "spot-agent exited with $status"; exit 1; }`, bucketInGuest, arguments, wantStatus))
}

// startExampleJob starts the bucket, and the job of examples/second-vm with every kind of file in its checkpoint.
func startExampleJob(t *testing.T, g *Guest) {
	t.Helper()
	g.Write("/etc/systemd/system/bucket.service", bucketUnit)
	g.Write("/usr/local/bin/job.sh", secondVMExample(t, "job.sh"))
	g.Write("/etc/systemd/system/job.service", secondVMExample(t, "job.service")+"[Service]\nStandardOutput=truncate:/data/job.out\n")
	g.Run(`chmod +x /usr/local/bin/job.sh; mkdir -p /var/lib/bucket
		systemctl enable bucket job; systemctl start bucket
		curl -fsS 127.0.0.1:4443/storage/v1/b -d '{"name": "my-bucket"}'
		systemctl start job`)
	g.Await("grep -qs '^step' /data/job.out")
	// The release sends a file above 8 MiB in parts, and renames one whose name no object can have.
	g.Run(`cd ` + exampleCheckpoint + `
		mkdir -p shards/empty
		head -c 9M /dev/urandom >shards/weights
		echo odd >"$(printf 'two\nlines \377')"
		: >nothing
		ln -s shards/weights latest
		echo private >shards/key; chown alice: shards/key; chmod 600 shards/key`)
}

const exampleCheckpoint = "/var/lib/job/checkpoint"
