//go:build vm

package vm

import "testing"

// The handler waits for the script to begin, and the script for the end of the
// hold: neither can come if the agent puts one behind the other.
func TestButtonAloneWithAShutdownScript(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - name: slow
    command: `+after("script began")+`; sleep 2
  - {name: disks, type: flush}`+summary("disks"))
	g.Write("/opt/test/shutdown-script", `
		note script began
		grep -q google-shutdown-scripts.service /proc/self/cgroup && note in its own unit
		spot-agent trigger; note trigger returned $?
		`+after("trainer died")+`
		sleep 6; note script ended`)
	g.Button()
	log := g.Off().Read("/data/log")
	wantStory(t, log, "script began", "in its own unit", "shutdown slow=ok disks=ok", "trigger returned 0", "script ended")
	wantStory(t, log, "shutdown slow=ok disks=ok", "trainer died", "script ended")
}

const scriptAsHandler = unhurried + `
handlers:
  - {name: first, command: sleep 2; note first}
  - {name: script, after: first, stop: {unit: google-shutdown-scripts}}
`

func TestExtraShutdownScriptAsAHandler(t *testing.T) {
	g := start(t, scriptAsHandler+summary("script"))
	g.Write("/opt/test/shutdown-script", "note script began; spot-agent trigger; sleep 2; note script ended")
	g.Button()
	wantStory(t, g.Off().Read("/data/log"), "first", "script began", "script ended", "shutdown first=ok script=unconfirmed", "trainer died")
}

func TestExtraTriggerWithoutADaemon(t *testing.T) {
	g := start(t, scriptAsHandler+"  - {name: disks, type: flush}"+summary("disks"))
	g.Run("systemctl stop spot-agent")
	g.Write("/opt/test/shutdown-script", "spot-agent trigger; note script ended $?")
	g.Button()
	wantStory(t, g.Off().Read("/data/log"), "first", "shutdown first=ok script=skipped disks=ok", "script ended 0")
}

// logind forgets a shutdown when it restarts.
func TestExtraComingBack(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - {name: database, stop: {unit: database}}
  - {name: absent, stop: {unit: stubborn}, optional: true}
  - name: slow
    when: shutdown
    command: `+after("go on"))
	g.Write("/opt/test/shutdown-script", "note script ran")
	g.Run("systemctl start database")
	const back = "systemctl -q is-active shard && systemctl -q is-active google-shutdown-scripts"
	stops := func(n string) string { return "[ $(grep -c 'shard died' /data/log) = " + n + " ]" }

	rehearsal := g.Run("spot-agent rehearse --yes --json 2>/dev/null")
	want(t, "the rehearsal", results(t, rehearsal), "preemption database=ok absent=skipped slow=skipped")
	g.Run(stops("1") + " && " + back)

	simulate(g, "preempt")
	g.Await(stops("2"))
	simulate(g, "spare")
	g.Await(back)
	awaitProtection(g)

	g.Button()
	g.Await(stops("3") + " && " + noted("script ran"))
	g.Run("systemctl restart systemd-logind; note go on")
	g.Await(back)
	awaitProtection(g)
	wantStory(t, g.Run("cat /data/log"), "script ran")
	want(t, "a unit that no handler stopped", g.Run("systemctl show -P ActiveState stubborn"), "inactive")
}
