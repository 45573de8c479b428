package publish

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
)

// attributeStore fails the test if it is written too often.
type attributeStore struct {
	sync.Mutex
	value    string
	writes   []time.Time
	failures int
}

func newAttributeStore(t *testing.T) (*attribute, *attributeStore) {
	s, log := &attributeStore{}, logrus.New()
	log.SetOutput(io.Discard)
	return newAttribute(log, func(line string) error {
		s.Lock()
		defer s.Unlock()
		for count, period := range map[int]time.Duration{writesPerMinute: time.Minute, writesPerSecond: time.Second} {
			if len(s.writes) >= count && time.Since(s.writes[len(s.writes)-count]) < period {
				t.Errorf("more than %d writes in %s", count, period)
			}
		}
		s.writes = append(s.writes, time.Now())
		if s.failures--; s.failures >= 0 {
			return errors.New("connection reset")
		}
		s.value = line
		return nil
	}), s
}

func (s *attributeStore) want(t *testing.T, value string) {
	t.Helper()
	s.Lock()
	defer s.Unlock()
	if s.value != value {
		t.Errorf("the attribute is %q, want %q", s.value, value)
	}
}

func TestProgressNeverHoldsUpAnEventsLastLine(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			a, store := newAttributeStore(t)
			handlers, length := 1+random.IntN(256), time.Duration(1+random.IntN(115_000))*time.Millisecond
			for i := range handlers {
				a.set(fmt.Sprint(i), false)
				time.Sleep(length / time.Duration(handlers))
			}
			store.Lock()
			store.failures = random.IntN(2)
			store.Unlock()
			a.set("ended", true)
			a.queue.Flush(2 * time.Second)
			store.want(t, "ended")
		})
	}
}

func TestTheAttributeCatchesUpWithTheLatestLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, store := newAttributeStore(t)
		a.set("running", false)
		time.Sleep(100 * time.Millisecond)
		store.want(t, "running")
		a.set("a=ok", false)
		a.set("a=ok b=ok", false)
		time.Sleep(time.Second)
		store.want(t, "a=ok b=ok")

		for i := range 3000 {
			a.set(fmt.Sprint(i), i%10 == 0)
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(2 * time.Minute)
		store.want(t, "2999")
	})
}
