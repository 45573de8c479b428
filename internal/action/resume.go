package action

import (
	"context"

	"spot-agent/internal/turns"
)

// Resumes reports whether there is a stop to undo. Its memo is gone after a reboot, when
// what was stopped has had its own start. But Docker remembers a stop, so containers
// are looked at then too.
func (a *Action) Resumes(memos turns.Memory) bool {
	return a.Stop != nil && (memos.Recall(turns.StoppedMemo) != "" || a.Stop.Container != nil)
}

// Resume runs the handler's `resume` command or, if it has none, undoes its stop.
func (a *Action) Resume(ctx context.Context, turn *turns.Turn, shell *Shell) error {
	if shell.Undo != nil {
		if err := endEarlierStep(ctx, turn, "resume"); err != nil {
			return err
		}
		return shell.Undo.send(ctx, turn)
	} else if a.Resumes(turn) {
		return a.Stop.subject.start(ctx, turn, turn.Recall(turns.StoppedMemo))
	}
	return nil
}
