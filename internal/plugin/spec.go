package plugin

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gopkg.in/yaml.v3"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

// Spec is a handler together with the keys that every type has. Its methods that take
// a turns.Memory call nothing of the type's, and do not block.
type Spec struct {
	Name     string         `yaml:"name"`
	Type     Type           `yaml:"type"`
	After    []string       `yaml:"after"`
	Needs    []string       `yaml:"needs"`
	Timeout  time.Duration  `yaml:"timeout"`
	Reserve  time.Duration  `yaml:"reserve"`
	When     []event.Reason `yaml:"when"`
	Optional bool           `yaml:"optional"`
	Uses     []action.Unit  `yaml:"uses"`
	action.Shell

	Handler     *Handler `yaml:"-"`
	Traits      Traits   `yaml:"-"`
	Description string   `yaml:"-"`
	// Fault is a panic or a hang of the type while the config was read.
	Fault error `yaml:"-"`
	// Scope points at the handler in the config.
	Scope strictyaml.Scope `yaml:"-"`

	// action does nothing if the type has none.
	action *action.Action
	// endsJob names the keys by which the ask would end the job, or is "".
	endsJob string
	// broken is a Fault that has left the handler unfit for any further call.
	broken error
	// running counts the calls of Run that have not returned, even after their cut.
	running atomic.Int32

	// source and sourceDir are kept until definition is made from them.
	source     *yaml.Node
	sourceDir  string
	defining   sync.Once
	definition event.Definition
}

// Repetition says when a handler that has ended runs again in the same event.
type Repetition int

// The kinds of Repetition.
const (
	Never Repetition = iota
	// WhenStale is a checkpoint whose job may have worked on since.
	WhenStale
	// AfterNeeds follows a handler that it needs, such as the checkpoint that it copies.
	AfterNeeds
	// AfterAny follows whatever it waits for.
	AfterAny
)

// Repeats says when the handler runs again, given its turn so far.
func (s *Spec) Repeats(memos turns.Memory) Repetition {
	switch {
	case s.Traits.Once || !s.action.Repeatable(memos):
		return Never
	case s.Traits.Last:
		return AfterAny
	case s.Traits.Saves:
		return WhenStale
	}
	return AfterNeeds
}

// Disturbed reports whether a handler that started, and ended with result, may
// have changed something.
func (s *Spec) Disturbed(memos turns.Memory, result event.Result) bool {
	if s.broken != nil && memos.Recall(turns.DisturbedMemo) == turns.No {
		return false
	}
	return !s.Traits.OnlyAsks && (result != event.Skipped || !s.Traits.CleanSkip) || s.action.Disturbed(memos, result)
}

// Conclude notes, when a turn has ended, that it never got as far as its ask.
func (s *Spec) Conclude(memos turns.Memory, restarted bool) {
	s.action.NoteUndisturbed(memos, restarted)
}

// Resumes reports whether Resume has anything to do.
func (s *Spec) Resumes(memos turns.Memory) bool {
	return s.Undo != nil || s.Handler.Resume != nil || s.action.Resumes(memos)
}

// Overlaps reports whether both save the same thing. With renamed, a reload may have
// given one of them another name.
func (s *Spec) Overlaps(other *Spec, renamed bool) bool {
	sameFile := slices.ContainsFunc(s.Traits.Files, func(file string) bool { return slices.Contains(other.Traits.Files, file) })
	return strings.EqualFold(s.Name, other.Name) || renamed && other.Traits.Saves && (sameFile || s.action.Command.Equal(other.action.Command))
}

// Running reports whether a call of Run has not returned, even after its cut.
func (s *Spec) Running() bool { return s.running.Load() > 0 }

// EndsJob names the keys by which the handler's ask would end its job, or returns "".
func (s *Spec) EndsJob() string { return s.endsJob }

// savesFiles reports whether the handler has anything to save without an ask.
func (s *Spec) savesFiles() bool { return s.Traits.Saves && len(s.Traits.Files) > 0 }

// UnfitForSave says why the handler should not run outside an event, or returns "".
// With `every`, its config has said that it may.
func (s *Spec) UnfitForSave() string {
	switch why := s.action.UnfitForSave(); {
	case s.Traits.Every > 0:
	case s.endsJob != "" && !s.savesFiles():
		return "would end its job, because of " + s.endsJob + ", and has no `path` to save without asking"
	case s.endsJob == "" && why != "":
		return why
	case len(s.Needs) > 0:
		return "needs " + strings.Join(s.Needs, " and ") + ", which only an event keeps in effect while it runs"
	}
	return ""
}

// Overtake says that the handler's next ask comes on top of other's.
func (s *Spec) Overtake(other *Spec) { s.action.Overtake(other.action) }
