package system

import (
	"context"
	"fmt"
	"strings"

	"spot-agent/internal/systemd/manager"
)

// markFile, in runtime_dir, ties the journal's event to one shutdown.
const markFile = "shutdown"

// MarkShutdown notes which shutdown an event belongs to, if systemd has begun one.
func (s *System) MarkShutdown(ctx context.Context, eventID string) {
	job, err := ask(ctx, s, (*manager.Manager).ShutdownJob)
	if job != 0 {
		err = s.notes.write(markFile, fmt.Sprintln(eventID, job))
	}
	if err != nil {
		s.log.WithError(err).Warn("cannot note this shutdown: a trigger late in it would run the handlers again")
	}
}

// IsMarked reports whether the event belongs to the shutdown that is under way.
func (s *System) IsMarked(ctx context.Context, eventID string) bool {
	mark := s.notes.read(markFile)
	if !strings.HasPrefix(mark, eventID+" ") {
		return false
	}
	job, _ := ask(ctx, s, (*manager.Manager).ShutdownJob)
	return mark == fmt.Sprintln(eventID, job)
}
