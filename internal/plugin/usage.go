package plugin

import (
	"context"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/triage"
	"spot-agent/internal/turns"
)

// HoldsOS reports whether the OS must stand still for the handler. turn is nil before it has started.
func (s *Spec) HoldsOS(turn *turns.Turn) bool {
	return len(s.Uses) > 0 || !s.Traits.NoHold && (turn == nil || !turn.Released())
}

// StopsUnit returns the systemd unit that the handler stops, or "".
func (s *Spec) StopsUnit() string { return s.action.StoppedUnit() }

// DeclaredUsage is the part of Usage that `uses` gives. It does not block.
func (s *Spec) DeclaredUsage() triage.Use {
	use := triage.Use{Handler: s.Name}
	for _, name := range s.Uses {
		use.Units = append(use.Units, string(name))
	}
	return use
}

// Usage says what must stay up for the handler. turn is nil before it has started.
func (s *Spec) Usage(ctx context.Context, turn *turns.Turn) triage.Use {
	use := s.DeclaredUsage()
	s.action.AddUsage(ctx, turn, &use)
	use.Units, use.Files, use.Servers = append(use.Units, s.Traits.Units...), append(use.Files, s.Traits.Files...), s.Traits.Servers
	for i, file := range use.Files {
		use.Files[i] = confine.RealPath(file)
	}
	for _, path := range triage.PidfilesIn(use.Commands) {
		if found, err := proc.FromPidfile(path); err == nil {
			use.PIDs = append(use.PIDs, found.PID)
		}
	}
	return use
}
