package archive

import (
	"fmt"

	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/tree"
)

// ReasonRehearsal is the reason of an upload that takes no line over from another VM.
const ReasonRehearsal = "rehearsal"

// Setback says why a VM's work is not the latest checkpoint.
type Setback struct {
	// Cause follows "because", and Remedy says what to do. With no Remedy, nothing is wrong.
	Cause, Remedy string
	// IsTakenOver says that another VM has carried the work on.
	IsTakenOver bool
}

// IsHarmless reports whether new work of this VM's would become the latest in a real event.
func (s *Setback) IsHarmless() bool { return s.Remedy == "" }

const restoreOrKeep = "run `spot-agent restore`, or `spot-agent restore --keep-local` to go on from this VM's files"

// standing returns nil if this VM has the right to make the latest checkpoint.
func (a *Archive) standing(s *state, m *manifest.Manifest, local *tree.Tree) *Setback {
	latest := m.Latest()
	if latest != nil && a.isMarkedBeside() {
		return &Setback{Cause: "a restore of " + a.Path + " was cut short", Remedy: restoreOrKeep}
	}
	if mount := a.lostMount(s, local); mount != "" && latest != nil {
		return &Setback{
			Cause:  fmt.Sprintf("the disk that was mounted at %s is missing", mount),
			Remedy: "mount it again, or run `spot-agent restore --keep-local` to go on without it",
		}
	}
	if replaced := a.replacedMounts(s, local); len(replaced) > 0 && latest != nil {
		return &Setback{Cause: a.describeReplaced(replaced[0]), Remedy: restoreOrKeep}
	}
	isFresh := s.Base == "" && (s.Claim == nil || s.Rollback != "")
	switch {
	case latest == nil, latest.ID == s.Base, !isFresh && s.Claim != nil && m.Yields(*s.Claim):
		return nil
	case !a.MustRestore && (isFresh || s.Writer != "" && latest.Writer == s.Writer):
		return nil
	case isFresh:
		return &Setback{Cause: "this VM has not restored", Remedy: restoreOrKeep}
	}
	return &Setback{Cause: writerOf(latest) + " has taken over", Remedy: restoreOrKeep, IsTakenOver: true}
}

func writerOf(c *Checkpoint) string {
	if c.Instance == "" {
		return "another VM"
	}
	return fmt.Sprintf("VM %q", c.Instance)
}
