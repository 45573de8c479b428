package checkpoint

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/ui/humanize"
)

// habits is what only a look between saves can show of the job. Its fields are those of live.Options.
type habits struct {
	passed    string
	savedWith []string
}

// learners has a learner for each handler and pattern. It must outlast both the follower, which
// a notice ends just when the habits are needed, and the Saver, which a reload replaces.
var learners sync.Map

func (s *Saver) learner() *learner {
	type key struct{ handler, pattern string }
	l, _ := learners.LoadOrStore(key{s.Name(), string(s.Watch)}, &learner{})
	return l.(*learner)
}

type learner struct {
	// learned is for an event, which does not wait for a look.
	learned atomic.Pointer[habits]

	mu        sync.Mutex
	unmatched unmatched
	together  together
}

// look takes the files of a new save, if there is one. It reports a save that the pattern has missed.
func (l *learner) look(pattern string, newSave []string, log logrus.FieldLogger) (isMissed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	isMissed = l.unmatched.look(pattern)
	if len(newSave) == 0 || !evidence.IsSaveFolder(pattern, filepath.Dir(newSave[0])) {
		l.together.look(newSave)
	}
	before, now := l.habits(), habits{l.unmatched.passed, l.together.names()}
	if l.learned.Store(&now); len(now.savedWith) > 0 && !slices.Equal(before.savedWith, now.savedWith) {
		log.WithField("files", humanize.Shorten(strings.Join(now.savedWith, " "), 500)).Info("these files are written with each save, so an upload waits for the file of `watch` to follow them")
	}
	return isMissed
}

func (l *learner) habits() habits {
	if learned := l.learned.Load(); learned != nil {
		return *learned
	}
	return habits{}
}
