package logind

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/testutil/fakebus"
)

// memoryStore keeps copies as systemd does.
type memoryStore struct{ files []*os.File }

func duplicate(file *os.File) *os.File {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		panic(err)
	}
	return os.NewFile(uintptr(fd), "copy")
}

func (s *memoryStore) Inherit() (files []*os.File) {
	for _, file := range s.files {
		files = append(files, duplicate(file))
	}
	return files
}

func (s *memoryStore) Keep(file *os.File) error {
	s.files = append(s.files, duplicate(file))
	return nil
}

func (s *memoryStore) Drop() {
	for _, file := range s.files {
		_ = file.Close()
	}
	s.files = nil
}

func startBus(t *testing.T) *fakebus.Bus {
	bus := fakebus.Start(t)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.Address)
	return bus
}

// run keeps a lock until stop is called or the test ends.
func run(t *testing.T, store Store, changed func(State)) (lock *Lock, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	lock = NewLock(store)
	var running sync.WaitGroup
	running.Go(func() { lock.Run(ctx, changed) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return lock, stop
}

func awaitState(bus *fakebus.Bus, lock *Lock, want State) {
	bus.Await("the lock's state", func() bool { return lock.State() == want })
}

func TestHoldsUntilReleasedAndAgainAfterACancel(t *testing.T) {
	bus := startBus(t)
	lock, _ := run(t, &memoryStore{}, func(State) {})
	awaitState(bus, lock, State{Held: true})

	lock.Release()
	if !bus.Held() {
		t.Fatal("released before any shutdown")
	}
	bus.Prepare(true)
	awaitState(bus, lock, State{Held: true, Preparing: true})
	if !bus.Held() {
		t.Fatal("the shutdown is not held")
	}
	lock.Release()
	if bus.Held() {
		t.Fatal("still held after Release")
	}
	bus.Prepare(false)
	awaitState(bus, lock, State{Held: true})
	if !bus.Held() {
		t.Fatal("not taken again")
	}
}

func TestTheNextProcessTakesOverAHeldShutdown(t *testing.T) {
	bus, store := startBus(t), &memoryStore{}
	first, stop := run(t, store, func(State) {})
	awaitState(bus, first, State{Held: true})
	stop()
	bus.Prepare(true)
	if !bus.Held() {
		t.Fatal("the lock went with the process")
	}
	second, _ := run(t, store, func(State) {})
	awaitState(bus, second, State{Held: true, Preparing: true})
	second.Release()
	if bus.Held() {
		t.Fatal("a copy of the lock is still open")
	}
}

func TestExactlyOneLockAfterRestarts(t *testing.T) {
	bus := startBus(t)
	bus.RunLogind(false)
	lock, _ := run(t, &memoryStore{}, func(State) {})
	bus.Await("an error", func() bool { return lock.State().Err != nil })
	for _, restart := range []func(){func() { bus.RunLogind(true) }, bus.Disconnect, func() { bus.RunLogind(true) }} {
		_, before := bus.Locks()
		restart()
		bus.Await("a new lock in place of the old", func() bool {
			held, granted := bus.Locks()
			return held == 1 && granted > before && lock.State() == State{Held: true}
		})
	}
}

func TestASignalAloneIsNoShutdown(t *testing.T) {
	bus := startBus(t)
	states := make(chan State, 8)
	run(t, &memoryStore{}, func(s State) { states <- s })
	<-states
	bus.Announce(true)
	if got := <-states; got != (State{Held: true}) {
		t.Errorf("state is %+v", got)
	}
}

func TestInspect(t *testing.T) {
	bus := startBus(t)
	bus.Configure(5*time.Second, "ignore")
	lock, _ := run(t, &memoryStore{}, func(State) {})
	awaitState(bus, lock, State{Held: true})
	got, err := Inspect(t.Context())
	if err != nil || got.Limit != 5*time.Second || got.PowerKey != "ignore" || len(got.Locks) != 1 {
		t.Fatalf("got %+v, %v", got, err)
	}
	if own := got.Locks[0]; own.Who != Who || own.What != "shutdown" || own.Mode != "delay" || own.Blocks("shutdown") {
		t.Errorf("the lock is %+v", own)
	}
}
