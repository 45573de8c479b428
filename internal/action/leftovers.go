package action

import (
	"context"
	"encoding/json"
	"time"

	"spot-agent/internal/action/template"
	"spot-agent/internal/async"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

func rememberLeader(turn *turns.Turn, pid int) {
	leader := proc.JustStarted(pid)
	turn.Command(func(c *turns.CommandTimes) { c.Process = leader })
	note, _ := json.Marshal(leader)
	turn.Remember(turns.LeaderMemo, string(note))
}

// marksOf returns the variables that tell what a turn's commands have started.
func marksOf(turn *turns.Turn) []string {
	return []string{"SPOT_EVENT_ID=" + turn.EventID, "SPOT_HANDLER=" + turn.Handler}
}

// endEarlierCopy makes sure that a command which a dead agent left running is
// gone before it is run again.
func endEarlierCopy(ctx context.Context, turn *turns.Turn) error {
	var leader proc.Process
	_ = json.Unmarshal([]byte(turn.Recall(turns.LeaderMemo)), &leader)
	return endLeftovers(ctx, turn, leader)
}

// endEarlierStep is endEarlierCopy for an until or a resume.
func endEarlierStep(ctx context.Context, turn *turns.Turn, step string) error {
	return endLeftovers(ctx, turn, proc.Process{}, template.StepVariable+"="+step)
}

func endLeftovers(ctx context.Context, turn *turns.Turn, leader proc.Process, marks ...string) error {
	leftovers := proc.Leftovers{Leader: leader, Variables: append(marks, marksOf(turn)...)}
	for leftovers.Kill() {
		turn.Progress("the copy from before the restart would not die")
		if err := async.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// HasOrphan reports whether the command of a periodic run has outlived its agent.
func HasOrphan(turn *turns.Turn) bool {
	var leader proc.Process
	return turn.Reason.BetweenEvents() && json.Unmarshal([]byte(turn.Recall(turns.LeaderMemo)), &leader) == nil && !leader.Exited()
}

// Abandon ends the commands that an earlier agent left running in a turn that will not
// be taken up again.
func Abandon(turn *turns.Turn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if turn.Recall(turns.AskedMemo) == "" {
		_ = endEarlierCopy(ctx, turn)
	}
	_ = endEarlierStep(ctx, turn, "until")
}
