package action_test

import (
	"context"
	"fmt"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers"
)

// requestLister is a type that reports the requests of its ask as its detail.
type requestLister struct {
	handlers.Action
	Folder handlers.Path `yaml:"folder"`
}

func init() {
	handlers.Register("request-lister", func() handlers.Runner { return new(requestLister) })
}

func (h *requestLister) Run(ctx context.Context, turn *handlers.Turn) error {
	saved, err := h.Save(ctx, turn, handlers.SaveOptions{Folder: string(h.Folder)})
	saved.Close()
	return fmt.Errorf("files %v, requests %v, error %v", saved.Files, saved.Requests, err)
}

func TestAStopFileIsARequestAndNoEvidence(t *testing.T) {
	r := newTrial(t)
	r.write("data/old", "1")
	r.start(`type: request-lister, folder: data, dir: data, command: 'touch STOP', until: {file: data/*}`)
	r.stillWaits("only old or temporary files")
	r.write("data/state", "7")
	r.ends(event.Failed, fmt.Sprintf("files [%s], requests [%s], error <nil>", r.path("data/state"), r.path("data/STOP")))
}

func TestARequestIsReportedWhenTheAskFallsShort(t *testing.T) {
	r := newTrial(t)
	r.write("data/run/old", "1")
	r.start(`type: request-lister, folder: data, dir: data, command: 'echo stop >run/STOPCAR; exit 3'`)
	r.ends(event.Failed, fmt.Sprintf("requests [%s], error exit status 3", r.path("data/run/STOPCAR")))
}

func TestARequestOutlastsARestartOfTheAgent(t *testing.T) {
	for name, c := range map[string]struct{ script, request string }{
		"after the command":  {`touch poke`, "poke"},
		"during the command": {`test -e ../once || { touch ../once; eval touch run/ST"OP"; echo $$ >../pid; exec sleep 1000; }`, "run/STOP"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("data/run/old", "1")
			keys := `type: request-lister, folder: data, dir: data, until: {file: data}, command: '` + c.script + `'`
			first := r.turn
			r.start(keys)
			if c.request == "poke" {
				r.stillWaits("only old or temporary files")
			} else {
				r.awaitPID("pid")
			}
			// The next agent gets the memos as they are now.
			memos := &notebook{}
			first.Memory.(*notebook).Range(func(key, value any) bool { memos.Store(key, value); return true })
			r.newTurn(memos)
			r.turn.Restarted = true
			r.start(keys)
			r.stillWaits("only old or temporary files")
			r.write("data/state", "7")
			r.ends(event.Failed, fmt.Sprintf("files [%s], requests [%s], error <nil>", r.path("data/state"), r.path("data/"+c.request)))
		})
	}
}
