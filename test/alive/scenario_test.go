//go:build !race

package alive

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// scenario is all that a seed decides.
type scenario struct {
	Job    habits
	Config config
	// DiskSize is that of a tmpfs. With 0, the folder lies on the disk that holds temporary files.
	DiskSize int
	// HasOwnPIDs hides the rest of the machine from the agent, as a container does.
	HasOwnPIDs bool
	// Cores is how many each Go program may use. One costs the least.
	Cores int
	VMs   []life
}

// habits say how the job works and saves.
type habits struct {
	Style style
	// Runner is what makes a save.
	Runner runner
	// A save has Shards files of Size bytes, and rests for Rest in the middle of each and between them.
	Shards, Size int
	Rest         time.Duration
	// OpensAll has every shard open from the start, as ranks do.
	OpensAll bool
	// Keep is how many numbered saves stay. With DeletesFirst, the old ones go before the new one is made.
	Keep         int
	DeletesFirst bool
	// Schedule is the time between its own saves, or 0.
	Schedule time.Duration
	// ExitsWhenAsked ends the job once it has answered.
	ExitsWhenAsked bool

	// Tick is the time between two steps of its work.
	Tick     time.Duration
	HasLogs  bool
	Tasks    taskStyle
	Database databaseStyle
	// DatabaseSize decides whether it can be read twice between two transactions.
	DatabaseSize int
}

type (
	runner        string
	taskStyle     string
	databaseStyle string
	askKind       string
	incidentKind  string
)

const (
	inMainThread, inBackground, inChild runner        = "main thread", "background thread", "child"
	renamedOutputs, directOutputs       taskStyle     = "renamed", "direct"
	written, mapped, onlyMapped         databaseStyle = "written", "mapped", "mapped and closed"

	bySignal, byCommand, byStopFile, byHTTP askKind = "signal", "command", "STOP file", "http"
)

// config is what the agent is told.
type config struct {
	Ask askKind
	// HasUntil names the save's file in `until`, and HasWatch in `watch`.
	HasUntil, HasWatch bool
	Every, Timeout     time.Duration
	Keep               int
}

// life is one boot of a VM. It ends with a power cut, once the notice's handler has ended or at an incident.
type life struct {
	HasSameDisk bool
	Incidents   []incident
}

type incident struct {
	// After counts from the incident before.
	After time.Duration
	Kind  incidentKind
	// Amount is the length of a stall, the time from an error to the exit, or the store's delay.
	Amount time.Duration
}

// The first four befall the job's next save.
const (
	saveRaises  incidentKind = "the next save raises"
	saveCrashes incidentKind = "the next save crashes"
	saveStalls  incidentKind = "the next save stalls"
	jobGoesDeaf incidentKind = "the job stops answering"

	jobIsKilled        incidentKind = "the job is killed"
	jobFinishes        incidentKind = "the job finishes"
	diskFills          incidentKind = "the disk fills up"
	storeSlows         incidentKind = "the store slows down"
	storeFails         incidentKind = "the store begins to fail"
	agentIsKilled      incidentKind = "the agent is killed"
	agentIsKilledLater incidentKind = "the agent is killed in its next pause"
	notice             incidentKind = "the notice"
	powerCut           incidentKind = "the power is cut"
)

type dice struct{ *rand.Rand }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func (d dice) millis(least, most int) time.Duration {
	return time.Duration(least+d.IntN(most-least+1)) * time.Millisecond
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func newScenario(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := scenario{Job: d.habits(), DiskSize: oneOf(d, 0, 32<<20, 32<<20), HasOwnPIDs: d.chance(75), Cores: oneOf(d, 1, 1, 1, 2)}
	s.Config = d.config(&s.Job)
	isHealthy := d.chance(25)
	fillsDisk := !isHealthy && s.Job.Style != "" && s.Job.DatabaseSize < 1<<20 && d.chance(20)
	if fillsDisk {
		// Deleting a save leaves the larger disk as good as full, and not the smaller.
		s.DiskSize = oneOf(d, 2<<20, 16<<20)
	}
	for i := range oneOf(d, 2, 2, 2, 3) {
		vm := life{HasSameDisk: i > 0 && d.chance(25), Incidents: d.incidents(s, isHealthy || i == 0 && d.chance(50), fillsDisk)}
		s.VMs = append(s.VMs, vm)
	}
	return s
}

func (d dice) habits() habits {
	h := habits{Tick: d.millis(80, 250)}
	if d.chance(85) {
		h.Style = oneOf(d, styles...)
		h.Runner = oneOf(d, inMainThread, inMainThread, inBackground, inChild)
		h.Shards, h.Size, h.Rest = 1, 20_000+d.IntN(60_000), oneOf(d, 0, d.millis(1, 30), d.millis(30, 150))
		if h.Style.isSharded() {
			h.Shards, h.OpensAll = 2+d.IntN(3), d.chance(30)
		}
		h.Keep, h.DeletesFirst = 1+d.IntN(3), d.chance(30)
	}
	for isFirst := true; isFirst || h.Style == "" && len(h.records()) == 0; isFirst = false {
		h.HasLogs = d.chance(60)
		h.Tasks = oneOf(d, "", "", "", renamedOutputs, directOutputs)
		h.Database = oneOf(d, "", "", "", "", written, written, mapped, onlyMapped)
	}
	if h.Database != "" {
		h.DatabaseSize = oneOf(d, 64<<10, 256<<10, 1100<<10)
	}
	if h.Tasks == "" && (h.Database != "" && d.chance(60) || d.chance(15)) {
		h.Tick = d.millis(1, 5)
	}
	return h
}

func (d dice) config(h *habits) config {
	c := config{Timeout: d.millis(3500, 5500), Keep: 1 + d.IntN(3)}
	if d.chance(50) {
		c.Every = d.millis(600, 2000)
	}
	if h.Style == "" {
		return c
	}
	c.Ask, c.HasWatch = oneOf(d, "", "", bySignal, bySignal, byCommand, byStopFile, byHTTP), d.chance(35)
	if c.Ask == "" || d.chance(40) {
		h.Schedule = d.millis(400, 2500)
	}
	h.ExitsWhenAsked = c.Ask == byStopFile || (c.Ask == bySignal || c.Ask == byHTTP) && d.chance(25)
	c.HasUntil = c.Ask != "" && (d.chance(60) || c.Ask == bySignal && !c.HasWatch && !h.ExitsWhenAsked)
	return c
}

func (d dice) incidents(s scenario, isHealthy, fillsDisk bool) (all []incident) {
	var faults []incident
	kinds := []incidentKind{jobIsKilled, storeSlows, storeFails, agentIsKilled, agentIsKilled}
	if s.Job.Style != "" {
		kinds = append(kinds, saveRaises, saveRaises, saveRaises, saveCrashes, saveCrashes, saveStalls, saveStalls)
	}
	if s.Config.Ask != "" {
		kinds = append(kinds, jobGoesDeaf, jobGoesDeaf)
	}
	if s.Job.Database != "" {
		kinds = append(kinds, agentIsKilledLater, agentIsKilledLater, agentIsKilledLater)
	}
	if fillsDisk && !isHealthy {
		faults = append(faults, incident{Kind: diskFills})
	}
	for !isHealthy && (len(faults) == 0 || len(faults) < 3 && d.chance(25)) {
		f := incident{Kind: oneOf(d, kinds...), Amount: d.millis(0, 500)}
		if f.Kind == saveStalls {
			f.Amount = d.millis(500, 6000)
		}
		faults = append(faults, f)
	}
	if d.chance(8) {
		faults = append(faults, incident{Kind: jobFinishes})
	}

	// Each falls well before the notice, just before it, or while its handler runs.
	var before, during []incident
	last := incident{Kind: notice, After: d.millis(0, 2000)}
	for _, f := range faults {
		if f.After = d.millis(0, 1500); d.chance(25) && (f.Kind == agentIsKilled || f.Kind == jobIsKilled || f.Kind == storeFails) {
			f.After, during = oneOf(d, f.After, d.millis(0, 200)), append(during, f)
		} else if before = append(before, f); d.chance(40) && f.Kind != diskFills {
			last.After = 0
		}
	}
	switch {
	case d.chance(15):
		last.Kind = powerCut
	case d.chance(10):
		during = append(during, incident{Kind: powerCut, After: oneOf(d, d.millis(0, 300), d.millis(0, 3000))})
	}
	all = append(append(before, last), during...)
	// Only a job of some age has held its logs for long.
	all[0].After += oneOf(d, d.millis(0, 300), d.millis(300, 2500), d.millis(300, 2500), d.millis(2000, 3000))
	if d.chance(3) {
		all[0].After += 10 * time.Second
	}
	return all
}

// handler is the config's one handler.
func (s scenario) handler(p places, url string) string {
	c, h := s.Config, s.Job
	keys := []string{"name: job", "type: checkpoint", "path: " + p.Data, "upload: " + url, "restore: true", fmt.Sprint("keep: ", c.Keep), fmt.Sprint("timeout: ", c.Timeout)}
	if c.Every > 0 {
		keys = append(keys, fmt.Sprint("every: ", c.Every))
	}
	if c.HasWatch {
		keys = append(keys, fmt.Sprintf("watch: '%s/%s'", p.Data, h.lastFile()))
	}
	switch c.Ask {
	case bySignal:
		keys = append(keys, "signal: USR1")
	case byCommand:
		keys = append(keys, fmt.Sprintf("command: [%s, %s, %s]", p.Program, askRole, p.socket()))
	case byStopFile:
		keys = append(keys, fmt.Sprintf("command: touch %s/%s", p.Data, stopFile))
	case byHTTP:
		keys = append(keys, fmt.Sprintf("http: {socket: %s, url: /save}", p.socket()))
	}
	var until []string
	if c.Ask == bySignal || h.ExitsWhenAsked {
		keys = append(keys, fmt.Sprintf("process: {pidfile: %s}", p.pidFile()))
	}
	if h.ExitsWhenAsked {
		until = append(until, "exit: true")
	}
	if pattern, count := h.evidence(); c.HasUntil {
		if until = append(until, fmt.Sprintf("file: '%s/%s'", p.Data, pattern)); count > 1 {
			until = append(until, fmt.Sprint("count: ", count))
		}
	}
	if len(until) > 0 {
		keys = append(keys, "until: {"+strings.Join(until, ", ")+"}")
	}
	return "{" + strings.Join(keys, ", ") + "}"
}

func (s scenario) fillsDisk() bool {
	return slices.ContainsFunc(s.VMs, func(vm life) bool {
		return slices.ContainsFunc(vm.Incidents, func(i incident) bool { return i.Kind == diskFills })
	})
}
