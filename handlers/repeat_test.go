package handlers

import (
	"testing"

	"spot-agent/event"
)

func TestALaterTurnForgivesAnAbsentTargetOnlyAfterASuccess(t *testing.T) {
	spec := decodeLast(t, `[{name: jobs, type: checkpoint, command: "true"}]`)
	for last, want := range map[event.Result]event.Result{event.OK: event.OK, event.Failed: event.Failed} {
		turn := &Turn{Restarted: true, Memory: &notebook{}}
		turn.remember(sceneMemo, `{"absent": "no running container is named b"}`)
		turn.remember(askedMemo, yes)
		if outcome, _ := spec.RunAgain(t.Context(), turn, Past{Result: last}); outcome.Result != want {
			t.Errorf("after %s: %+v, want %s", last, outcome, want)
		}
	}
}
