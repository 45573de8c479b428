package summary

import (
	"cmp"
	"slices"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
)

// Work is what became of the work on the VMs that were taken.
type Work struct {
	AtRisk Risk `json:"at_risk"`
	// ByHandler has the most work lost first.
	ByHandler []HandlerRisk `json:"by_handler"`
	Lost      []Shortfall   `json:"lost"`
	InDoubt   []Shortfall   `json:"in_doubt"`
	// OtherShortfalls are of handlers that the agent does not know to save anything.
	OtherShortfalls []Shortfall `json:"other_shortfalls"`
	// UnsavedNow is on the VMs that run, as their last notes have it.
	UnsavedNow Amount `json:"unsaved_now"`
}

// Risk splits the work that was unsaved at the notices by what became of it.
type Risk struct {
	Amount
	Saved   Amount `json:"saved"`
	InDoubt Amount `json:"in_doubt"`
	Lost    Amount `json:"lost"`
}

// HandlerRisk is the Risk of the handlers of one name.
type HandlerRisk struct {
	Handler string `json:"handler"`
	Risk
}

// Amount is the work of some saves, as the time that it took to do.
type Amount struct {
	Saves int `json:"saves"`
	// Unmeasured counts the saves whose work is not known, and so is in no time below.
	Unmeasured int          `json:"unmeasured"`
	TotalMS    event.Millis `json:"total_ms"`
	MedianMS   event.Millis `json:"median_ms"`
	WorstMS    event.Millis `json:"worst_ms"`
}

// Shortfall is one handler's turn that was not ok.
type Shortfall struct {
	EventRef
	Handler string `json:"handler"`
	Type    string `json:"type"`
	// Result is empty if it never had one.
	Result   event.Result  `json:"result"`
	Cause    string        `json:"cause"`
	AtRiskMS *event.Millis `json:"at_risk_ms,omitempty"`
	DryRun   bool          `json:"dry_run,omitempty"`
}

type verdict int

const (
	saved verdict = iota
	inDoubt
	lost
)

// savesOf makes two saves of a checkpoint that was taken again and did worse. The earlier turn
// stands, so the later one has only the work since.
func (e Event) savesOf(h format.Handler) []format.Handler {
	if h.Earlier == nil {
		return []format.Handler{h}
	}
	earlier, later := h, h
	earlier.Result, earlier.Cause, later.AtRiskMS = h.Earlier.Result, "in its turn before the last", nil
	if e.verdictOn(earlier) >= e.verdictOn(later) {
		return []format.Handler{h}
	} else if h.Started {
		later.AtRiskMS = new(max(h.StartMS-h.Earlier.StartMS, 0))
	}
	return []format.Handler{earlier, later}
}

func (e Event) verdictOn(h format.Handler) verdict {
	switch {
	case h.Result == event.OK:
		return saved
	case h.Result == event.Unconfirmed, h.Result == "" && e.Progress == Unknown && !e.Config.DryRun:
		return inDoubt
	}
	return lost
}

// LostWork reports whether the event ended its VM with work that was not saved.
func (e Event) LostWork() bool {
	return e.TookVM() && slices.ContainsFunc(e.Handlers, func(h format.Handler) bool { return h.Saves && e.verdictOn(h) == lost })
}

func (e Event) shortfall(h format.Handler) Shortfall {
	cause := h.Cause
	switch {
	case e.Config.DryRun:
		cause = "dry run: no handler is run"
	case h.Result == "" && e.Progress == Unknown:
		cause = "its last report is damaged"
	case h.Result == "" && e.Progress == Complete:
		cause = "it had not ended when the VM was last heard"
	case h.Result == "", h.Result == event.Interrupted && e.Progress == Cut:
		cause = cmp.Or(cause, "the VM was cut half way")
	}
	return Shortfall{e.ref(), h.Name, h.Type, h.Result, cause, h.AtRiskMS, e.Config.DryRun}
}

// stakes has the work of each save by its verdict. Nil is work that is not known.
type stakes [lost + 1][]*event.Millis

func (s *stakes) risk() Risk {
	return Risk{amountOf(slices.Concat(s[:]...)), amountOf(s[saved]), amountOf(s[inDoubt]), amountOf(s[lost])}
}

func amountOf(saves []*event.Millis) Amount {
	var known []event.Millis
	for _, ms := range saves {
		if ms != nil {
			known = append(known, *ms)
		}
	}
	amount := Amount{Saves: len(saves), Unmeasured: len(saves) - len(known)}
	if len(known) > 0 {
		amount.MedianMS, amount.WorstMS = median(known), slices.Max(known)
	}
	for _, ms := range known {
		amount.TotalMS += ms
	}
	return amount
}

func workOf(events []Event, running []Boot) Work {
	work := Work{ByHandler: []HandlerRisk{}, Lost: []Shortfall{}, InDoubt: []Shortfall{}, OtherShortfalls: []Shortfall{}}
	all, byHandler := &stakes{}, map[string]*stakes{}
	for _, e := range filter(events, Event.TookVM) {
		for _, h := range e.Handlers {
			if !h.Saves {
				if e.fellShort(h) {
					work.OtherShortfalls = append(work.OtherShortfalls, e.shortfall(h))
				}
				continue
			}
			if byHandler[h.Name] == nil {
				byHandler[h.Name] = &stakes{}
			}
			for _, save := range e.savesOf(h) {
				verdict := e.verdictOn(save)
				for _, s := range []*stakes{all, byHandler[h.Name]} {
					s[verdict] = append(s[verdict], save.AtRiskMS)
				}
				switch verdict {
				case lost:
					work.Lost = append(work.Lost, e.shortfall(save))
				case inDoubt:
					work.InDoubt = append(work.InDoubt, e.shortfall(save))
				}
			}
		}
	}
	work.AtRisk = all.risk()
	for name, s := range byHandler {
		work.ByHandler = append(work.ByHandler, HandlerRisk{name, s.risk()})
	}
	slices.SortFunc(work.ByHandler, func(a, b HandlerRisk) int {
		return cmp.Or(cmp.Compare(b.Lost.TotalMS, a.Lost.TotalMS), cmp.Compare(b.TotalMS, a.TotalMS), cmp.Compare(a.Handler, b.Handler))
	})
	for _, list := range [][]Shortfall{work.Lost, work.InDoubt} {
		slices.SortStableFunc(list, func(a, b Shortfall) int { return mostFirst(a.AtRiskMS, b.AtRiskMS) })
	}
	var unsaved []*event.Millis
	for _, boot := range running {
		for _, save := range boot.Unsaved {
			unsaved = append(unsaved, save.UnsavedMS)
		}
	}
	work.UnsavedNow = amountOf(unsaved)
	return work
}

// fellShort is for a handler with nothing to save, whose skip is no fault.
func (e Event) fellShort(h format.Handler) bool {
	return h.Result != event.OK && h.Result != event.Skipped && !e.Config.DryRun && (h.Result != "" || e.Progress != Unknown)
}

// mostFirst puts what is not known last.
func mostFirst(a, b *event.Millis) int {
	unknown := event.Millis(-1)
	return cmp.Compare(*cmp.Or(b, &unknown), *cmp.Or(a, &unknown))
}
