package storage

import (
	"testing"

	"spot-agent/event"
)

func TestWhatIsExcludedStaysOnItsOwnVM(t *testing.T) {
	server := start(t)
	const keys = restoring + ", exclude: ['*.log', '!keep.log', cache/]"
	first := newVM(t, server, keys)
	first.write(files{"model": "1", "keep.log": "2", "train.log": "left out", "cache/shard": "left out"})
	expectText(t, first.preempt(event.OK).Detail, "uploaded 2 files")
	if sent := packsWith(server, "left out"); len(sent) > 0 {
		t.Errorf("it is in %v", sent)
	}
	first.write(files{"train.log": "one more line"})
	expectText(t, first.preempt(event.OK).Detail, "unchanged since checkpoint")

	second := newVM(t, server, keys)
	second.write(files{"boot.log": "mine", "cache/other": "mine"})
	second.restore(0)
	expectNames(t, second.data, "boot.log", "cache/other", "keep.log", "model")
}
