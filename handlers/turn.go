package handlers

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/proc/spawn"
	"spot-agent/internal/ui/humanize"
)

// maxErrorLength has room for the name of every pod on a full node.
const maxErrorLength = 32_000

// Turn is one run of one handler.
type Turn struct {
	EventID   string
	Reason    event.Reason
	Rehearsal bool
	Handler   string
	Instance  event.Instance
	// Summary is one line of the results so far.
	Summary string
	Log     logrus.FieldLogger
	// Noticed is when the event began.
	Noticed time.Time
	// Started is the turn's first start. Restarted says that an earlier agent
	// began it and died.
	Started   time.Time
	Restarted bool
	// Deadline returns the handler's cut, which a later signal can bring forward.
	Deadline func() time.Time
	// StateDir is the agent's, and Identify gives Instance as it is known by now.
	StateDir string
	Identify func() event.Instance
	// Variables are further NAME=VALUE pairs for the turn's commands.
	Variables []string
	// Memory may be nil, where nothing has to outlive the agent.
	Memory Memory

	mu     sync.Mutex
	note   string
	remark string
	output *spawn.Output
	atCut  func()
	isCut  bool
}

// Memory keeps a handler's notes across a restart of the agent, but not across
// a reboot.
type Memory interface {
	// Remember returns once the note is written, or after a few milliseconds.
	Remember(key, value string)
	Recall(key string) string
}

func (t *Turn) remember(key, value string) {
	if t.Memory != nil {
		t.Memory.Remember(key, value)
	}
}

func (t *Turn) recall(key string) string {
	if t.Memory == nil {
		return ""
	}
	return t.Memory.Recall(key)
}

// Note says how far the handler has come. The last note explains a timeout, or
// becomes the detail of an ok.
func (t *Turn) Note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.note = fmt.Sprintf(format, args...)
}

func (t *Turn) lastNote() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.note
}

// setRemark has the result say something, whatever is noted later.
func (t *Turn) setRemark(remark string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remark = remark
}

// detail explains an ok.
func (t *Turn) detail() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.withRemark(t.note)
}

func (t *Turn) withRemark(text string) string {
	if text == "" || t.remark == "" {
		return text + t.remark
	}
	return text + "; " + t.remark
}

// Cut ends the turn's running command at once, and explains the result with
// cause. It does not block. The caller also cancels Run's context.
func (t *Turn) Cut(result event.Result, cause string) event.Outcome {
	t.mu.Lock()
	t.isCut = true
	if t.atCut != nil {
		t.atCut()
	}
	if t.note != "" {
		cause += ": " + t.note
	}
	t.mu.Unlock()
	return t.outcome(result, cause)
}

// follow makes a command the turn's running one.
func (t *Turn) follow(kill func(), output *spawn.Output) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.atCut, t.output = kill, output
	if t.isCut {
		kill()
	}
}

func (t *Turn) outcome(result event.Result, cause string) event.Outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	outcome := event.Outcome{Result: result, Error: humanize.Shorten(strings.ReplaceAll(t.withRemark(cause), "\n", "; "), maxErrorLength)}
	if t.output != nil {
		outcome.Output = t.output.Tail()
	}
	return outcome
}

// pause sleeps, and returns the context's error if that ends first.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
