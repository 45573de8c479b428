//go:build vm

package vm

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/test/vm/cuts/work"
)

// life is one boot of a VM, from the power to the cut.
type life struct {
	story
	workloads []workload
	machine   *machine
	began     time.Time
	port      net.Conn
	lines     chan string
	// isPressed has the button pressed until it is answered, since a press that comes before logind is lost.
	isPressed bool
}

// beginLife starts QEMU on the disks in dir, from memory if that is given.
func beginLife(dir string, memory *os.File, flags []string) (*life, error) {
	listener, err := net.Listen("unix", filepath.Join(dir, "port"))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	l := &life{began: time.Now(), lines: make(chan string, 1<<12)}
	// With -icount the guest's clock counts its instructions while it works. So a busy host
	// does not make it fall behind its own timers, and a phase is as long on any host.
	flags = append(flags, "-serial", "unix:port", "-icount", "shift=0")
	if l.machine, err = launch(installed.image, dir, memory, flags...); err != nil {
		return nil, err
	}
	if l.port, err = listener.Accept(); err != nil {
		return nil, l.machine.abandon(dir, err)
	}
	go func() {
		defer close(l.lines)
		// A line that the cut has torn is dropped.
		for port := bufio.NewReader(l.port); ; {
			line, err := port.ReadString('\n')
			if err != nil {
				return
			}
			l.lines <- strings.TrimSpace(line)
		}
	}()
	return l, nil
}

// liveUntilCut returns at the planned moment.
func (l *life) liveUntilCut(plan lifePlan) error {
	if plan.notice != noNotice {
		if err := l.awaitMoment(plan.noticeAt); err != nil {
			return err
		}
		l.giveNotice(plan.notice)
	}
	if plan.cutAt.phase != inFinish {
		return l.awaitMoment(plan.cutAt)
	}
	if err := l.finish(plan.finishes, func(job string) bool { return len(l.deeds(job, work.Finished)) > 0 || l.isDone(job) }); err != nil {
		return err
	}
	return l.sleep(plan.cutAt.after)
}

// finish tells jobs to finish once every workload is up, and waits until isFar holds for each.
func (l *life) finish(jobs []string, isFar func(job string) bool) error {
	if err := l.awaitMoment(moment{phase: inRunning}); err != nil {
		return err
	}
	for _, job := range jobs {
		l.order(work.Finish + " " + job)
	}
	return l.await("the end of a job", func() bool { return !slices.ContainsFunc(jobs, func(job string) bool { return !isFar(job) }) })
}

func (l *life) giveNotice(n notice) {
	l.noticedAfter = l.latest
	if n != byButton {
		l.order(work.Preempt)
	}
	if l.isPressed = n != byKey; l.isPressed {
		l.press()
	}
}

// Neither order nor press can fail unless the guest is off, which the next wait finds.
func (l *life) order(line string) {
	l.tell("ORDER "+line, time.Since(l.began))
	_, _ = fmt.Fprintln(l.port, line)
}

func (l *life) press() {
	l.tell("BUTTON", time.Since(l.began))
	_ = l.machine.monitor.call("system_powerdown", nil, nil)
}

func (l *life) awaitMoment(m moment) error {
	if m.phase == inEarlyBoot {
		l.listen(m.after, func() bool { return l.hasBegun(inBoot, l.workloads) })
		return nil
	}
	// A shutdown that begins early in the boot leaves phases out.
	if err := l.await(string(m.phase), func() bool { return l.hasBegun(m.phase, l.workloads) || l.isPressed && l.isOff }); err != nil {
		return err
	}
	return l.sleep(m.after)
}

// sleep goes by the guest's clock.
func (l *life) sleep(length time.Duration) error {
	if length == 0 {
		return nil
	}
	earlier := len(l.marks)
	l.order(work.Alarm + " " + length.String())
	return l.await("the alarm", func() bool { return slices.Contains(l.marks[earlier:], "alarm") || l.isPressed && l.isOff })
}

func (l *life) await(what string, isThere func() bool) error {
	for giveUp := time.Now().Add(patience); !isThere(); {
		if l.breakdown() != nil {
			return errors.New("it never came to " + what)
		} else if l.isOff {
			return errors.New("the guest went off before " + what)
		} else if time.Now().After(giveUp) {
			return errors.New("gave up waiting for " + what)
		}
		l.listen(time.Second, isThere)
		if l.isPressed && !isThere() && !l.hasSaid("the OS is shutting down") && !slices.Contains(l.marks, "shutdown") {
			l.press()
		}
	}
	return nil
}

// listen takes lines for so long, or until the guest is off or isThere holds.
func (l *life) listen(length time.Duration, isThere func() bool) {
	for end := time.After(length); !l.isOff && (isThere == nil || !isThere()); {
		select {
		case <-end:
			return
		case line, isOpen := <-l.lines:
			if l.isOff = !isOpen; isOpen {
				l.hear(line, time.Since(l.began))
			}
		}
	}
}

// cut takes the power away, and completes the story with what was on its way.
func (l *life) cut() {
	l.machine.cut()
	for line := range l.lines {
		l.hear(line, time.Since(l.began))
	}
	l.tell("CUT", time.Since(l.began))
	_ = l.port.Close()
}
