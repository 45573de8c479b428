package system

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/manager"
)

// bootNotes are small files in runtime_dir about the shutdown under way. They outlive
// a crash of the agent, but count for nothing in another boot, or if a user wrote them.
type bootNotes struct{ dir string }

func (n bootNotes) write(name, text string) error {
	file, err := confine.OpenFile(filepath.Join(n.dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(proc.BootID() + "\n" + text)
	return err
}

// read returns "" if there is no such note.
func (n bootNotes) read(name string) string {
	file, err := confine.Resolve(filepath.Join(n.dir, name), confine.Read)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := file.Head(1 << 20)
	if text, current := strings.CutPrefix(string(data), proc.BootID()+"\n"); current && int(file.Stat.Uid) == os.Geteuid() {
		return text
	}
	return ""
}

func (n bootNotes) remove(name string) {
	if dir, err := confine.Resolve(n.dir, confine.Write); err == nil {
		defer dir.Close()
		_ = os.Remove(filepath.Join(dir.Pinned(), name))
	}
}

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
