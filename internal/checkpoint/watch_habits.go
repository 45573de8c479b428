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

// habits is what only a look between saves can show of the job. Its fields are those of archive.UploadOptions.
type habits struct {
	passed                string
	savedWith, savedApart []string
}

// learner outlasts each follower: a notice ends the follower, and that is when the habits are needed most.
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
	before, now := l.habits(), habits{l.unmatched.passed, l.together.names(), l.together.apart()}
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
