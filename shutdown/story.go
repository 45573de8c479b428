package shutdown

import (
	"maps"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
)

// memoPersist is all that a stuck disk can cost an ask that waits for the record.
const memoPersist = 250 * time.Millisecond

// story is an event's report and its handlers' memos. It changes only through
// emit, so a replay of its entries rebuilds it. The engine's lock guards it.
type story struct {
	engine *Engine
	report *event.Report
	// noticed is the report's zero, on the monotonic clock.
	noticed time.Time
	memos   map[memoKey]string
	// specs holds the handlers that this agent has started, by their definition's ID.
	specs map[string]*handlers.Spec
}

type memoKey struct{ handler, key string }

func keyOf(handler, key string) memoKey { return memoKey{strings.ToLower(handler), key} }

func newStory(engine *Engine, noticed time.Time) *story {
	return &story{engine: engine, report: &event.Report{}, noticed: noticed, memos: map[memoKey]string{}, specs: map[string]*handlers.Spec{}}
}

func (s *story) apply(entry event.Entry) {
	s.report.Apply(entry)
	if entry.Kind == event.Repeated {
		for k, value := range maps.Clone(s.memos) {
			if as := handlers.KeptAs(k.key, s.report.Reason); k == keyOf(entry.Handler, k.key) && as != k.key {
				if delete(s.memos, k); as != "" {
					s.memos[keyOf(entry.Handler, as)] = value
				}
			}
		}
	}
	if entry.Memo != nil {
		s.memos[keyOf(entry.Handler, entry.Memo.Key)] = entry.Memo.Value
	}
}

func (s *story) emit(entry event.Entry) {
	entry.AtMS = s.millis(time.Now())
	s.apply(entry)
	entry.EventID = s.report.ID
	s.engine.options.Observe(entry)
}

func (s *story) start(spec *handlers.Spec) {
	definition := spec.Definition()
	s.specs[definition.ID] = spec
	s.emit(event.Entry{Kind: event.Started, Handler: spec.Name, Definition: &definition})
}

func (s *story) isPeriodic() bool { return s.report.Reason == event.Periodic }

func (s *story) millis(t time.Time) event.Millis { return event.MillisOf(t.Sub(s.noticed)) }

func (s *story) timeOf(m event.Millis) time.Time { return s.noticed.Add(m.Duration()) }

func (s *story) newTurn(handler string, deadline func() time.Time) *handlers.Turn {
	return &handlers.Turn{
		EventID: s.report.ID, Reason: s.report.Reason, Rehearsal: s.report.Rehearsal, Handler: handler,
		Instance: s.engine.options.Instance(), Summary: s.report.Summary(), Log: s.engine.options.Log,
		Noticed: s.noticed, Started: time.Now(), Deadline: deadline, Memory: memory{s, handler},
		StateDir: s.engine.options.StateDir, Identify: s.engine.options.Instance,
	}
}

// memory is one handler's view of the memos, for use outside the engine's lock.
type memory struct {
	story   *story
	handler string
}

func (m memory) Remember(key, value string) {
	engine := m.story.engine
	engine.mu.Lock()
	outdates := handlers.Lasts(key, m.story.report.Reason) && lockedMemory(m).Recall(key) != ""
	lockedMemory(m).Remember(key, value)
	engine.mu.Unlock()
	engine.options.Settle()
	// A record that lacks a memo errs towards resuming. One that is outdated does not.
	if outdates {
		engine.persist(memoPersist)
	}
}

func (m memory) Recall(key string) string {
	m.story.engine.mu.Lock()
	defer m.story.engine.mu.Unlock()
	return lockedMemory(m).Recall(key)
}

// lockedMemory is memory for use while the engine's lock is held.
type lockedMemory memory

func (m lockedMemory) Remember(key, value string) {
	// A handler that was cut can still be running, long after its event.
	if !m.story.report.Settled {
		m.story.emit(event.Entry{Kind: event.Noted, Handler: m.handler, Memo: &event.Memo{Key: key, Value: value, Lasting: handlers.Lasts(key, m.story.report.Reason)}})
	}
}

func (m lockedMemory) Recall(key string) string { return m.story.memos[keyOf(m.handler, key)] }

// lockedTurn lets the engine put a question to a handler while it holds its lock.
func (s *story) lockedTurn(handler string) *handlers.Turn {
	return &handlers.Turn{Handler: handler, Memory: lockedMemory{s, handler}}
}
