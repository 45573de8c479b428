package shutdown

import (
	"maps"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
)

// memoFlushTimeout is all that a stuck disk can cost an ask that waits for the record.
const memoFlushTimeout = 250 * time.Millisecond

// eventLog is an event's report and its handlers' memos. It changes only through
// emit, so a replay of its entries rebuilds it. The engine's lock guards it.
type eventLog struct {
	engine *Engine
	report *event.Report
	// noticed is the report's zero, on the monotonic clock.
	noticed time.Time
	memos   map[memoKey]string
	// specs holds the handlers that this agent has started, by their definition's ID.
	specs map[string]*plugin.Spec
}

type memoKey struct{ handler, key string }

func keyOf(handler, key string) memoKey { return memoKey{strings.ToLower(handler), key} }

func newEventLog(engine *Engine, noticed time.Time) *eventLog {
	return &eventLog{engine: engine, report: &event.Report{}, noticed: noticed, memos: map[memoKey]string{}, specs: map[string]*plugin.Spec{}}
}

func (l *eventLog) apply(entry event.Entry) {
	l.report.Apply(entry)
	if entry.Kind == event.Repeated {
		for k, value := range maps.Clone(l.memos) {
			if as := turns.KeptAs(k.key, l.report.Reason); k == keyOf(entry.Handler, k.key) && as != k.key {
				if delete(l.memos, k); as != "" {
					l.memos[keyOf(entry.Handler, as)] = value
				}
			}
		}
	}
	if entry.Memo != nil {
		l.memos[keyOf(entry.Handler, entry.Memo.Key)] = entry.Memo.Value
	}
}

func (l *eventLog) emit(entry event.Entry) {
	entry.AtMS = l.millis(time.Now())
	l.apply(entry)
	entry.EventID = l.report.ID
	l.engine.options.Observe(entry)
}

func (l *eventLog) emitStart(spec *plugin.Spec) {
	definition := spec.Definition()
	l.specs[definition.ID] = spec
	l.emit(event.Entry{Kind: event.Started, Handler: spec.Name, Definition: &definition})
}

func (l *eventLog) isPeriodic() bool { return l.report.Reason.BetweenEvents() }

func (l *eventLog) millis(t time.Time) event.Millis { return event.MillisOf(t.Sub(l.noticed)) }

func (l *eventLog) timeOf(m event.Millis) time.Time { return l.noticed.Add(m.Duration()) }

func (l *eventLog) newTurn(handler string, deadline func() time.Time) *turns.Turn {
	turn := l.engine.newTurn(handler, deadline)
	turn.EventID, turn.Reason, turn.Rehearsal, turn.Summary = l.report.ID, l.report.Reason, l.report.Rehearsal, l.report.Summary()
	turn.Noticed, turn.Memory = l.noticed, memory{l, handler}
	return turn
}

func (e *Engine) newTurn(handler string, deadline func() time.Time) *turns.Turn {
	return &turns.Turn{
		Handler: handler, Started: time.Now(), Deadline: deadline, OnRelease: e.wake,
		Log: e.options.Log, StateDir: e.options.StateDir, Instance: e.options.Instance,
	}
}

// memory is one handler's view of the memos, for use outside the engine's lock.
type memory struct {
	eventLog *eventLog
	handler  string
}

func (m memory) Remember(key, value string) {
	engine := m.eventLog.engine
	engine.mu.Lock()
	outdates := turns.Lasts(key, m.eventLog.report.Reason) && lockedMemory(m).Recall(key) != ""
	lockedMemory(m).Remember(key, value)
	engine.mu.Unlock()
	engine.options.FlushJournal()
	// A record that lacks a memo errs towards resuming. One that is outdated does not.
	if outdates {
		engine.options.FlushRecord(memoFlushTimeout)
	}
}

func (m memory) Recall(key string) string {
	m.eventLog.engine.mu.Lock()
	defer m.eventLog.engine.mu.Unlock()
	return lockedMemory(m).Recall(key)
}

// lockedMemory is memory for use while the engine's lock is held.
type lockedMemory memory

func (m lockedMemory) Remember(key, value string) {
	// A handler that was cut can still be running, long after its event.
	if !m.eventLog.report.Settled {
		m.eventLog.emit(event.Entry{Kind: event.Noted, Handler: m.handler, Memo: &event.Memo{Key: key, Value: value, Lasting: turns.Lasts(key, m.eventLog.report.Reason)}})
	}
}

func (m lockedMemory) Recall(key string) string { return m.eventLog.memos[keyOf(m.handler, key)] }

// memosOf is a handler's memos, for use while the engine's lock is held.
func (l *eventLog) memosOf(handler string) turns.Memory { return lockedMemory{l, handler} }
