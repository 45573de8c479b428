package async

import "time"

// Within runs work, and gives up waiting for it after limit.
func Within(limit time.Duration, work func()) (finished bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
