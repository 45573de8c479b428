package shutdown

import (
	"slices"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

// NewPlan orders the handlers, and reports to d whatever makes that impossible.
// The plan is of use only if d has no errors.
func NewPlan(d *strictyaml.Decoder, timing Timing, specs []*plugin.Spec) *Plan {
	p := &Plan{Timing: timing, steps: make([]step, len(specs))}
	for i, spec := range specs {
		p.steps[i].Spec = spec
	}
	p.link(d)
	p.putFlushesLast()
	p.sort(d)
	if timing.Budget > timing.OSReserve {
		p.checkReserves(d)
	}
	if d.Errors() == 0 {
		p.warnOfTightSpots(d)
	}
	return p
}

// link turns names into indexes. Letter case does not matter.
func (p *Plan) link(d *strictyaml.Decoder) {
	index := map[string]int{}
	var names []string
	for i, s := range p.steps {
		d.Enter(s.Scope)
		if first, repeated := index[strings.ToLower(s.Name)]; repeated {
			d.Errorf(&s.Name, "the name is repeated: it is also used at %s", d.Where(&p.steps[first].Name))
		} else if s.Name != "" {
			index[strings.ToLower(s.Name)] = i
			names = append(names, s.Name)
		}
	}
	for i := range p.steps {
		s := &p.steps[i]
		d.Enter(s.Scope)
		find := func(key string, list []string) (found []int) {
			for k, name := range list {
				if j, known := index[strings.ToLower(strings.TrimSpace(name))]; known {
					found = append(found, j)
				} else if !d.Overwhelmed() {
					d.Errorf(&list[k], "`%s` names no handler %q: %s", key, name, strictyaml.Hint(name, names))
				}
			}
			return slices.Compact(slices.Sorted(slices.Values(found)))
		}
		s.needs = find("needs", s.Needs)
		s.waitsFor = slices.Compact(slices.Sorted(slices.Values(append(find("after", s.After), s.needs...))))
	}
}

// putFlushesLast makes a flush with no order of its own wait for every handler
// that does not itself wait for a flush.
func (p *Plan) putFlushesLast() {
	followsFlush := make([]bool, len(p.steps))
	for grew := true; grew; {
		grew = false
		for i, s := range p.steps {
			if !followsFlush[i] && slices.ContainsFunc(s.waitsFor, func(j int) bool { return p.steps[j].Traits.Last || followsFlush[j] }) {
				followsFlush[i], grew = true, true
			}
		}
	}
	for i := range p.steps {
		s := &p.steps[i]
		s.last = s.Traits.Last && s.After == nil && s.Needs == nil
	}
	for i := range p.steps {
		for j, other := range p.steps {
			if p.steps[i].last && !other.last && !followsFlush[j] {
				p.steps[i].waitsFor = append(p.steps[i].waitsFor, j)
			}
		}
	}
}

func (p *Plan) sort(d *strictyaml.Decoder) {
	var path []int
	placed := make([]bool, len(p.steps))
	var visit func(i int)
	visit = func(i int) {
		if placed[i] {
			return
		}
		if start := slices.Index(path, i); start >= 0 {
			p.reportCycle(d, path[start:])
			return
		}
		path = append(path, i)
		for _, j := range p.steps[i].waitsFor {
			visit(j)
		}
		path = path[:len(path)-1]
		placed[i] = true
		p.order = append(p.order, i)
	}
	for i := range p.steps {
		visit(i)
	}
}

func (p *Plan) reportCycle(d *strictyaml.Decoder, cycle []int) {
	first := p.steps[cycle[0]]
	var names []string
	for _, i := range cycle {
		names = append(names, p.steps[i].Name)
	}
	d.Enter(first.Scope)
	field := &first.After
	if slices.Contains(first.needs, cycle[1%len(cycle)]) {
		field = &first.Needs
	}
	d.Errorf(field, "a cycle: %s waits for %s", strings.Join(names, " waits for "), first.Name)
}

// checkReserves refuses reserves that do not fit the reason which they are for.
// Those that fit a preemption but not a shorter event only shrink in that one.
func (p *Plan) checkReserves(d *strictyaml.Decoder) {
	for _, reason := range event.Reasons {
		shares, window := p.share(reason), p.Timing.Window(reason)
		if window <= 0 || shares.fits(window) {
			continue
		}
		culprit := -1
		for i, s := range p.steps {
			if shares.runs[i] && s.Reserve > 0 && (culprit < 0 || s.Reserve > p.steps[culprit].Reserve) {
				culprit = i
			}
		}
		s := p.steps[culprit]
		d.Enter(s.Scope)
		const message = "reserves do not fit: handlers that follow one another reserve %s, and a %s leaves %s for all of them"
		if reason == event.Preemption || !slices.Contains(s.When, event.Preemption) {
			d.Errorf(&s.Reserve, message, shares.chain, reason, window)
			return
		}
		d.Warnf(&s.Reserve, message+", so they shrink then", shares.chain, reason, window)
	}
}

func (p *Plan) warnOfTightSpots(d *strictyaml.Decoder) {
	everRuns, warned := map[*plugin.Spec]bool{}, map[*plugin.Spec]bool{}
	for _, reason := range event.Reasons {
		for _, slot := range p.Schedule(reason) {
			everRuns[slot.Spec] = everRuns[slot.Spec] || slot.Runs
			if !slot.Runs || warned[slot.Spec] {
				continue
			}
			d.Enter(slot.Scope)
			if slot.Least <= 0 {
				d.Warnf(nil, "it gets no time if what it waits for hangs: give it a `reserve`")
			} else if slot.Traits.Delay >= slot.Most {
				d.Warnf(nil, "its delay of %s uses up the %s that it has in a %s", slot.Traits.Delay, slot.Most, reason)
			} else {
				continue
			}
			warned[slot.Spec] = true
		}
	}
	for _, s := range p.steps {
		if !everRuns[s.Spec] {
			d.Enter(s.Scope)
			d.Errorf(&s.Needs, "it can never run: its `when` has no reason in common with what it needs")
		}
	}
}
