package proc

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// clockSlack covers coarse file times and small steps of the wall clock.
	clockSlack = time.Second
	// leastStep tells a step from the time between two readings of the clocks.
	leastStep = 100 * time.Millisecond
	// mountDelay is the longest that a boot takes to mount /proc.
	mountDelay = time.Minute
	maxEras    = 256
)

// SinceBoot is the time since the kernel started.
func SinceBoot() time.Duration { return readClock(unix.CLOCK_BOOTTIME) }

func readClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now)
	return time.Duration(now.Nano())
}

// era is a span of uptime in which the wall clock was not stepped. Where the
// moment of a step is not known, the eras around it overlap.
type era struct {
	// boot is when the kernel started, by the wall clock of this era.
	boot        time.Time
	from, until time.Duration
}

// clockHistory compares a file's time, which is by the wall clock as it stood then,
// with a process's start, which is in uptime.
type clockHistory struct {
	// read returns both clocks, and earlyBoot what bootClock does.
	read      func() (wall time.Time, uptime time.Duration)
	earlyBoot func() (mounted time.Time, pidsAreUnique bool)

	mu          sync.Mutex
	eras        []era
	first, last time.Duration
	// watched says that a step is seen as it happens.
	watched bool
}

var wallClock = &clockHistory{read: readClocks, earlyBoot: bootClock}

func readClocks() (wall time.Time, uptime time.Duration) {
	for {
		uptime, wall = SinceBoot(), time.Unix(0, int64(readClock(unix.CLOCK_REALTIME)))
		if SinceBoot()-uptime < leastStep/2 { // or this thread was kept waiting between the two
			return wall, uptime
		}
	}
}

// WatchClock notes each step of the wall clock until ctx ends, so that a step does
// not make a pidfile look stale. It sleeps in between.
func WatchClock(ctx context.Context) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return
	}
	timer := os.NewFile(uintptr(fd), "clock steps")
	defer timer.Close()
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64)}
	if unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil) != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = timer.SetReadDeadline(time.Unix(1, 0)) })()
	defer wallClock.watch(false)
	for err = unix.ECANCELED; errors.Is(err, unix.ECANCELED); _, err = timer.Read(make([]byte, 8)) {
		wallClock.watch(true)
	}
}

func (h *clockHistory) watch(watched bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observe()
	h.watched = watched
}

func (h *clockHistory) observe() {
	wall, uptime := h.read()
	next := era{boot: wall.Add(-uptime), from: h.last, until: math.MaxInt64}
	if h.last = uptime; h.eras == nil {
		h.eras, h.first = []era{next}, uptime
	} else if current := &h.eras[len(h.eras)-1]; next.boot.Sub(current.boot).Abs() >= leastStep {
		if current.until = uptime; h.watched {
			next.from = uptime
		}
		if h.eras = append(h.eras, next); len(h.eras) > maxEras {
			h.eras = slices.Delete(h.eras, maxEras/2, maxEras/2+1) // services date from the first eras
		}
	}
}

// ClockHasShown reports whether the wall clock is known to have passed t before a step back.
func ClockHasShown(t time.Time) bool { return wallClock.hasShown(t) }

func (h *clockHistory) hasShown(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observe()
	return slices.ContainsFunc(h.eras[:len(h.eras)-1], func(e era) bool { return e.boot.Add(e.until).After(t) })
}

// startedBy reports whether a process that started at this uptime was there when a
// file was written. If the clock showed that time twice, the earlier one counts.
func (h *clockHistory) startedBy(started time.Duration, written time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observe()
	var uptimes []time.Duration
	for _, e := range h.eras {
		if at := written.Sub(e.boot); at >= e.from-leastStep && at <= e.until {
			uptimes = append(uptimes, at)
		}
	}
	return len(uptimes) > 0 && started-clockSlack <= slices.Min(uptimes) || h.startedByBootClock(started, written)
}

// startedByBootClock covers a step forward before the first look at the clock. The
// clock before it is known only roughly, which is enough while no PID was used twice.
func (h *clockHistory) startedByBootClock(started time.Duration, written time.Time) bool {
	mounted, pidsAreUnique := h.earlyBoot()
	stepped := h.eras[0].boot.Sub(mounted) > 0
	at := written.Sub(mounted)
	return stepped && pidsAreUnique && at >= max(0, started-mountDelay) && at <= h.first
}

// bootClock returns what the wall clock showed when /proc was mounted, and whether
// there have been too few forks since the boot for PIDs to wrap around.
func bootClock() (mounted time.Time, pidsAreUnique bool) {
	const reservedPIDs = 300
	var root unix.Stat_t
	fs, err := procfs.NewDefaultFS()
	if err != nil || unix.Stat("/proc", &root) != nil {
		return mounted, false
	}
	stat, err := fs.Stat()
	limit, _ := os.ReadFile("/proc/sys/kernel/pid_max")
	pidMax, _ := strconv.ParseUint(strings.TrimSpace(string(limit)), 10, 64)
	// systemd raises the limit early in the boot, before the kernel's default is used up.
	return time.Unix(root.Ctim.Unix()), err == nil && stat.ProcessCreated+reservedPIDs < pidMax
}

// BootID is different in each boot. It is empty where /proc is missing.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})
