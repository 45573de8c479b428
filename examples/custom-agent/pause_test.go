package main

import (
	"os"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/handlertest"
)

func TestPause(t *testing.T) {
	h := handlertest.New(t, &pause{}, "{flag: paused, command: test -e paused, dir: .}")
	if outcome := h.Run(); outcome.Result != event.OK {
		t.Errorf("it ended %+v", outcome)
	}
	h.Resume()
	if _, err := os.Stat(h.Dir + "/paused"); err == nil {
		t.Error("the flag is still set")
	}
}
