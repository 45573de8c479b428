package triage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/systemd/manager"
)

const agentPID = 10

var (
	trainerBox = "docker-" + strings.Repeat("a", 64) + ".scope"
	cacheBox   = "docker-" + strings.Repeat("b", 64) + ".scope"
)

// testHost has a web server behind a proxy, a job, their database, two containers and a base system.
func testHost() (*Survey, manager.Inventory) {
	inventory := manager.Inventory{
		"web.service":           {Requires: []string{"cache.socket"}, After: []string{"multi-user.target"}},
		"job.service":           {After: []string{"postgresql.service", "basic.target", "sockets.target"}},
		"basic.target":          {After: []string{"sockets.target"}},
		"sockets.target":        {Wants: []string{"cache.socket"}},
		"postgresql.service":    {After: []string{"cluster.service"}, ConsistsOf: []string{"cluster.service"}, Names: []string{"db.service"}},
		"cluster.service":       {Requires: []string{"postgresql.service"}, Before: []string{"postgresql.service", "reporter.service"}},
		"cache.service":         {TriggeredBy: []string{"cache.socket"}},
		"multi-user.target":     {Wants: []string{"reporter.service", "job.service"}},
		"networking.service":    {Before: []string{"network.target"}, Requires: []string{"firmware.service"}},
		"compose.service":       {Requires: []string{dockerUnit}},
		"reporter.service":      {},
		"proxy.service":         {},
		"firmware.service":      {},
		"bucket-mount.service":  {},
		"disks.service":         {Early: true},
		"setup.service":         {Spent: true},
		"systemd-login.service": {},
		dockerUnit:              {},
	}
	for name, unit := range inventory {
		unit.StopsAtShutdown = true
		inventory[name] = unit
	}
	inventory["to-the-end.service"] = manager.Unit{}
	runs := func(unit, name string) process { return process{parent: 1, unit: unit, name: name, commandLine: name} }
	m := &machine{agent: agentPID, processes: map[int]process{
		agentPID: runs(manager.Agent, "spot-agent"), 20: runs("web.service", "gunicorn"), 21: runs("proxy.service", "nginx"),
		22: runs("job.service", "python3 -u /srv/train.py"), 23: runs("cluster.service", "postgres"), 24: runs("reporter.service", "python3"),
		25: {unit: "bucket-mount.service", name: "juicefs", files: map[string][]string{"/dev/fuse": {"3"}}},
		26: runs(dockerUnit, "dockerd"), 27: runs(trainerBox, "python3"), 28: runs(cacheBox, "memcached"),
	}}
	m.listeners = []listener{
		{port: 8000, pids: []int{20}}, {port: 443, public: true, pids: []int{21}}, {port: 8080, pids: []int{26}}, {port: 9000, pids: []int{24}},
		{path: "/run/pg.sock", pids: []int{23}}, {path: "/run/docker.sock", pids: []int{26}},
	}
	m.links = []link{{client: 21, server: 20}, {client: 20, server: 23}, {client: 24, server: 23}}
	survey := NewSurvey(agentPID)
	survey.machine = m
	return survey, inventory
}

func short(names []string) string {
	return strings.NewReplacer(".service", "", trainerBox, "trainer-box", cacheBox, "cache-box").Replace(strings.Join(names, " "))
}

func TestWhatWaits(t *testing.T) {
	const web = "cache cluster postgresql proxy web"
	for name, c := range map[string]struct {
		use  Use
		want string
	}{
		"a command that hangs":         {Use{Commands: []string{"sleep 9000; python3 job"}}, ""},
		"a job and what it follows":    {Use{PIDs: []int{22}}, "cluster job postgresql"},
		"a server and its proxy":       {Use{PIDs: []int{20}}, web},
		"a request":                    {Use{Ports: []uint64{8000}}, web},
		"a drain with no target":       {Use{Servers: true}, web},
		"a unit that it uses":          {Use{Units: []string{"db.service"}}, "cluster postgresql"},
		"a unit that it stops":         {Use{Stops: "db.service"}, "cache cluster postgresql reporter web"},
		"a client yet to connect":      {Use{Commands: []string{"sleep 18; /usr/bin/psql -c checkpoint"}}, "cluster postgresql"},
		"a port in a command":          {Use{Commands: []string{"curl http://localhost:9000/save"}}, "cluster postgresql reporter"},
		"a unit in a command":          {Use{Commands: []string{"systemctl kill -s USR1 reporter"}}, "cluster postgresql reporter"},
		"a process in a command":       {Use{Commands: []string{"pkill -USR1 -f train.py"}}, "cluster job postgresql"},
		"a pattern in a command":       {Use{Commands: []string{"/bin/sh -c kill -USR1 $(pgrep -u app -f 'python.* /srv/tr') 2>/dev/null"}}, "cluster job postgresql"},
		"a unit that runs a container": {Use{Units: []string{"compose.service"}}, "compose trainer-box cache-box docker"},
		"a published port":             {Use{Ports: []uint64{8080}}, "compose trainer-box cache-box docker"},
		"a container":                  {Use{PIDs: []int{27}}, "compose trainer-box docker"},
		"docker exec":                  {Use{Commands: []string{"docker exec cache save"}}, "compose trainer-box cache-box docker"},
	} {
		survey, inventory := testHost()
		c.use.Handler = "h"
		// The server of a mount waits for every handler.
		if got := short(survey.Decide(inventory, []Use{c.use}).HeldFor("h")); got != strings.TrimSpace("bucket-mount "+c.want) {
			t.Errorf("%s: %q wait, want %q", name, got, c.want)
		}
	}
}

func TestWhatAMountNeedsWaitsAndWhatAMonitorWatchesDoesNot(t *testing.T) {
	survey, inventory := testHost()
	survey.machine.links = []link{{client: 25, server: 23}, {client: 24, server: 22}, {client: 24, server: 20}}
	inventory["job.service"] = manager.Unit{StopsAtShutdown: true}
	if got, want := short(survey.Decide(inventory, []Use{{Handler: "h", PIDs: []int{22}}}).HeldFor("h")), "bucket-mount cluster job postgresql reporter"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatStops(t *testing.T) {
	survey, inventory := testHost()
	verdict := survey.Decide(inventory, []Use{{Handler: "h", PIDs: []int{27}}})
	if got, want := short(verdict.Stop), "cache postgresql reporter cluster job proxy web"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if !slices.Equal(verdict.Containers, []string{containerOf(cacheBox)}) {
		t.Errorf("the containers to stop are %q", verdict.Containers)
	}
}

// A stop must never reach a unit that waits, and must come after those of its dependents.
func TestStopsSpareWhatWaitsAndKeepTheirOrder(t *testing.T) {
	for seed := range uint64(300) {
		random, inventory := rand.New(rand.NewPCG(seed, 0)), manager.Inventory{}
		name := func(i int) string { return fmt.Sprintf("u%d.service", i*7%12) }
		for i := range 12 {
			unit := manager.Unit{StopsAtShutdown: true}
			if i > 0 && random.IntN(3) > 0 {
				needed := name(random.IntN(i))
				unit.Requires, unit.After = []string{needed}, []string{needed}
				earlier := inventory[needed]
				earlier.Before = append(earlier.Before, name(i))
				inventory[needed] = earlier
			}
			inventory[name(i)] = unit
		}
		survey, used := &Survey{machine: &machine{}}, name(random.IntN(12))
		verdict := survey.Decide(inventory, []Use{{Handler: "h", Units: []string{used}}})
		if verdict.Held[used] == "" || len(verdict.Held)+len(verdict.Stop) != len(inventory) {
			t.Fatalf("seed %d: %s is used, and the verdict is %+v", seed, used, verdict)
		}
		for name, unit := range inventory {
			for _, needed := range unit.Requires {
				own, its := slices.Index(verdict.Stop, name), slices.Index(verdict.Stop, needed)
				if its >= 0 && (own < 0 || own > its) {
					t.Fatalf("seed %d: %s needs %s, and the verdict is %+v", seed, name, needed, verdict)
				}
			}
		}
	}
}
