package action_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/turns"
)

// saver is a type that uses Save as a checkpoint does, and shows what that told it.
type saver struct {
	handlers.Action
	Folder handlers.Path `yaml:"folder"`
}

// savers has the hooks of each trial, by its event's ID.
var savers sync.Map

type saverHooks struct {
	asked []time.Time
	// upload, if set, stands for the time between Save and Verdict. With hurried, the verdict has no time.
	upload   func()
	hurried  bool
	evidence handlers.Evidence
	files    []string
}

func init() { handlers.Register("saver", func() handlers.Runner { return &saver{} }) }

func (*saver) Traits() handlers.Traits { return handlers.Traits{Saves: true} }

func (s *saver) Run(ctx context.Context, turn *handlers.Turn) error {
	value, _ := savers.LoadOrStore(turn.EventID, &saverHooks{})
	hooks := value.(*saverHooks)
	saved, err := s.Save(ctx, turn, handlers.SaveOptions{Folder: string(s.Folder), BeforeAsk: func(at time.Time) { hooks.asked = append(hooks.asked, at) }})
	defer saved.Close() //nolint:staticcheck // there is evidence beside an error too
	if hooks.evidence = saved; err != nil {
		return err
	}
	if hooks.upload != nil {
		hooks.upload()
	}
	by := turn.Deadline()
	if hooks.hurried {
		by = time.Now()
	}
	hooks.files, err = saved.Verdict(ctx, by)
	hooks.evidence.Failed = err != nil && !errors.Is(err, handlers.ErrUnconfirmed)
	return err
}

func (r *trial) hooks() *saverHooks {
	value, _ := savers.LoadOrStore(r.turn.EventID, &saverHooks{})
	return value.(*saverHooks)
}

// cutComesForward returns a function after which the handler has to make do with what it has.
func (r *trial) cutComesForward() (now func()) {
	hurried, far := make(chan struct{}), r.turn.Deadline()
	r.turn.Deadline = func() time.Time {
		select {
		case <-hurried:
			return time.Now()
		default:
			return far
		}
	}
	return func() { close(hurried) }
}

func (r *trial) wantFlags(whole, failed bool) {
	r.Helper()
	if got := r.hooks().evidence; got.Whole != whole || got.Failed != failed {
		r.Errorf("Whole is %t and Failed %t, want %t and %t", got.Whole, got.Failed, whole, failed)
	}
}

const signalSaver = "type: saver, signal: USR1, process: {pidfile: job.pid}, "

func TestAJobThatFailsSoonAfterItsFileHasNotSaved(t *testing.T) {
	for _, keys := range []string{signalSaver, "signal: USR1, process: {pidfile: job.pid}, "} {
		t.Run(keys, func(t *testing.T) {
			r := newTrial(t)
			r.write("out", "the whole of an old save")
			r.workload(`mkfifo idle; trap 'echo half >out; timeout 0.3 cat idle; exit 1' USR1`)
			r.start(keys + "until: {file: out}")
			r.ends(event.Failed, "status 1")
		})
	}
}

func TestOnlyASaveThatMayBeCutShortIsWatched(t *testing.T) {
	for name, c := range map[string]struct {
		workload, keys string
		result         event.Result
	}{
		"written in place":   {`trap 'echo 1 >out' USR1`, signalSaver, event.Unconfirmed},
		"renamed into place": {`trap 'echo 1 >.new; sleep 0.05; mv .new out' USR1`, signalSaver, event.OK},
		"as large as before": {`trap 'echo the whole of a later save >out' USR1`, signalSaver, event.OK},
		"the job exited":     {`trap 'echo 1 >out; exit' USR1`, signalSaver, event.OK},
		"a command vouched":  {``, "type: saver, dir: ., command: 'sleep 0.1; echo 1 >out', process: {pidfile: job.pid}, ", event.OK},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("out", "the whole of an old save")
			r.workload(c.workload)
			r.hooks().hurried = true
			// A slow machine may spend the second of the watch before the verdict begins.
			began := time.Now()
			r.start(c.keys + "until: {file: out}")
			r.eventually("the result", func() bool { return len(r.outcome) > 0 })
			if outcome := <-r.outcome; outcome.Result != c.result && (outcome.Result != event.OK || time.Since(began) < time.Second) {
				t.Errorf("it ended %+v, want %s", outcome, c.result)
			}
		})
	}
}

func TestWhatHappensBeforeTheVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(r *trial, kill func(syscall.Signal))
		result event.Result
		files  int
	}{
		"the job crashes":           {func(_ *trial, kill func(syscall.Signal)) { kill(syscall.SIGKILL) }, event.Failed, 1},
		"the OS stops the job":      {func(_ *trial, kill func(syscall.Signal)) { kill(syscall.SIGTERM) }, event.OK, 1},
		"it is stopped as it saves": {func(r *trial, kill func(syscall.Signal)) { r.write("2.pt", "half"); kill(syscall.SIGTERM) }, event.Failed, 1},
		"the file is rotated away":  {func(r *trial, _ func(syscall.Signal)) { _ = os.Remove(r.path("1.pt")) }, event.OK, 0},
		"a later save begins": {func(r *trial, _ func(syscall.Signal)) {
			file, _ := os.Create(r.path("2.pt"))
			r.Cleanup(func() { _ = file.Close() })
		}, event.OK, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			job := r.workload(`trap 'echo 1 >.new; sleep 0.05; mv .new 1.pt' USR1`)
			r.hooks().upload = func() {
				c.then(r, func(sig syscall.Signal) {
					for _ = job.Signal(sig); !job.Exited(); time.Sleep(time.Millisecond) {
					}
				})
			}
			r.start(signalSaver + "until: {file: '*.pt'}")
			if r.ends(c.result, ""); len(r.hooks().files) != c.files {
				t.Errorf("the verdict has the files %q", r.hooks().files)
			}
		})
	}
}

func TestASaveThatWentWrongIsToldFromOneThatDidNotHappen(t *testing.T) {
	for name, c := range map[string]struct {
		workload, keys, text string
		failed               bool
	}{
		"the job is absent":       {"", "type: saver, signal: USR1, process: {pidfile: absent}", "no pidfile", false},
		"the command is missing":  {"", "type: saver, command: [no-such-program]", "no program", false},
		"the command fails":       {"", "type: saver, command: 'exit 3'", "status 3", true},
		"the job fails":           {"trap 'exit 3' USR1", signalSaver + "until: {file: out}", "status 3", true},
		"it exits without a file": {"trap 'exit 0' USR1", signalSaver + "until: {file: out}", "has exited, and no file", false},
		"it exits with too few":   {"trap 'echo 1 >0.pt; exit 0' USR1", signalSaver + "until: {file: '*.pt', count: 2}", "only 1 of 2", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.workload(c.workload)
			r.start(c.keys)
			r.ends(event.Failed, c.text)
			if r.wantFlags(false, c.failed); name == "the job is absent" && len(r.hooks().asked) > 0 {
				t.Error("BeforeAsk was called")
			}
		})
	}
}

func TestAfterARestartBeforeAskGetsTheTimeOfTheFirstAsk(t *testing.T) {
	r, memory := newTrial(t), &notebook{}
	const keys = "type: saver, command: 'true'"
	for _, restarted := range []bool{false, true} {
		r.newTurn(memory)
		r.turn.Restarted = restarted
		r.start(keys)
		r.ends(event.OK, "")
	}
	if asked := r.hooks().asked; len(asked) != 2 || len(slices.CompactFunc(asked, time.Time.Equal)) != 1 || memory.Recall(turns.AskedMemo) == "" {
		t.Errorf("BeforeAsk got %v", asked)
	}
}
