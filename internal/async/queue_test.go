package async

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheFirstCallerWaitsForAStuckConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstick := make(chan struct{})
		var consumed []int
		queue := New(2, func(batch []int) {
			<-unstick
			consumed = append(consumed, batch...)
		})
		began := time.Now()
		for item := range 5 {
			queue.Push(item)
			synctest.Wait()
			if queue.Flush(time.Second) {
				t.Error("a stuck queue was flushed")
			}
		}
		waited := time.Since(began)
		close(unstick)
		synctest.Wait()
		if waited != time.Second || !slices.Equal(consumed, []int{0, 1, 2}) {
			t.Errorf("waited %s and consumed %v", waited, consumed)
		}
	})
}
