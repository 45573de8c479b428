//go:build vm

package vm

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

// recipe returns a file of examples/.
func recipe(t *testing.T, name string) string {
	text, err := os.ReadFile("../../examples/" + name + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// contained is each container's program. On SIGTERM it leaves only once its
// partner has been asked too, so stopping them in turn cannot work.
const contained = `name=$1 partner=$2
trap 'echo "$name asked" >>/data/log; until grep -q "$partner asked" /data/log; do sleep 1; done; exit 0' TERM
[ "$partner" != nobody ] || trap '' TERM
trap 'echo saved >/data/$name.ckpt' USR1
echo "$name up" >>/data/log
while :; do sleep 1000 & wait $!; done
`

const startDocker = `
echo '{"iptables": false, "bridge": "none"}' >/etc/docker/daemon.json
systemctl start docker
mkdir -p /tmp/image/bin
cp /bin/busybox /tmp/image/bin/
ln -s busybox /tmp/image/bin/sh
tar -C /tmp/image -c . | docker import - box
`

func runContainer(name, flags, partner string) string {
	// The guest has no apparmor_parser with which to load Docker's profile.
	const common = "--network none --security-opt apparmor=unconfined -v /data:/data"
	return fmt.Sprintf("docker run -d %s --name %s %s box sh /data/contained %[2]s %[4]s\n", common, name, flags, partner)
}

func TestExtraDockerContainers(t *testing.T) {
	g := start(t, "")
	g.Write("/data/contained", contained)
	g.Run(startDocker + runContainer("web", "", "worker") + runContainer("worker", "", "web"))
	harness.WantText(t, g.Run("spot-agent init"), `container: ["web", "worker"]`)

	// Neither of these ever leaves by itself.
	g.Run(runContainer("job", "--label role=trainer --stop-timeout 1 --rm", "nobody") + runContainer("stuck", "--label spot --stop-timeout 600", "nobody"))
	g.Await(noted("job up") + " && " + noted("stuck up"))
	stuckPID := g.Run("pgrep -of 'sh /data/containe[d] stuck'")
	g.Write("/etc/spot-agent/config.yaml", unhurried+recipe(t, "docker")+`
  - {name: save, type: checkpoint, signal: USR1, process: {container: {label: role=trainer}}, until: {file: /data/job.ckpt}}
  - {name: job, after: save, stop: {container: job}, resume: "true"}
  - {name: stuck, stop: {container: {label: spot}}, timeout: 15s, resume: "true"}
  - {name: grace-was-cut, until: {gone: /proc/`+stuckPID+`}}`+summary("docker, job, stuck, grace-was-cut"))
	g.Run("systemctl restart spot-agent")
	awaitProtection(g)
	doctor, _ := g.Try("GCE_METADATA_HOST=127.0.0.1:8169 spot-agent doctor")
	harness.WantText(t, doctor, "it would stop web, worker", "job is removed when it stops")

	simulate(g, "preempt")
	g.Await("grep -q ^preemption /data/log")
	report, _ := g.Try("spot-agent report --json")
	// On a slow host the cut comes before the engine has reported its kill.
	got := strings.Replace(results(t, report), "stuck=timeout", "stuck=failed", 1)
	harness.WantText(t, got, "preemption docker=ok save=ok job=failed stuck=failed grace-was-cut=ok")
	harness.WantText(t, report, "container job: it was killed")
	want(t, "the checkpoint", g.Run("cat /data/job.ckpt"), "saved")

	simulate(g, "spare")
	g.Await("[ $(grep -cxE '(web|worker) up' /data/log) = 4 ]")

	// The engine must also get on with a stop while systemd's own stop jobs are queued.
	g.Write("/etc/spot-agent/config.yaml", unhurried+recipe(t, "docker")+summary("docker"))
	g.Run(": >/data/log; systemctl restart spot-agent")
	awaitProtection(g)
	g.Run("systemctl start --no-block poweroff.target")
	harness.WantText(t, g.Off().Read("/data/log"), "web asked", "worker asked", "shutdown docker=ok")
}

// The handler hangs on one container. That keeps the engine up, but not the other container.
func TestExtraAContainerDoesNotWaitForAnother(t *testing.T) {
	g := start(t, "")
	g.Write("/data/contained", contained)
	g.Run(startDocker + runContainer("job", "", "job") + runContainer("cache", "", "cache"))
	g.Await(noted("job up") + " && " + noted("cache up"))
	g.Write("/etc/spot-agent/config.yaml", `
budget: 35s
os_reserve: 1s
handlers:
  - {name: typo, type: checkpoint, signal: USR1, process: {container: job}, until: {file: /data/job.ckpx}}`)
	g.Run("systemctl restart spot-agent")
	awaitProtection(g)
	g.Button()
	g.Await(noted("cache asked"))
	want(t, "what runs", g.Run("sleep 2; docker ps --format '{{.Names}}'"), "job")
	wantStory(t, g.Off().Read("/data/log"), "cache asked", "job asked")
}
