package action_test

import (
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
)

func TestALaterTurnForgivesAnAbsentTargetOnlyAfterASuccess(t *testing.T) {
	var d strictyaml.Decoder
	spec := new(plugin.Loader).Decode(&d, d.Parse("test.yaml", []byte(`{name: jobs, type: checkpoint, command: "true"}`)))
	log, _ := test.NewNullLogger()
	for last, want := range map[event.Result]event.Result{event.OK: event.OK, event.Failed: event.Failed} {
		turn := &turns.Turn{Restarted: true, Log: log, Memory: &notebook{}, Deadline: func() time.Time { return time.Now().Add(time.Hour) }}
		turn.Remember(turns.BaselineMemo, `{"absent": "no running container is named b"}`)
		turn.Remember(turns.AskedMemo, turns.Yes)
		if outcome, _ := spec.RunAgain(t.Context(), turn, nil, plugin.Past{Result: last}); outcome.Result != want {
			t.Errorf("after %s: %+v, want %s", last, outcome, want)
		}
	}
}
