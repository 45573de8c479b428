package runner

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/proc"
)

// zombieTime lets the daemon read how the command ended where the kernel tells only its parent, as in a container.
const zombieTime = 200 * time.Millisecond

// reaper waits for all of init's children.
type reaper struct {
	mu      sync.Mutex
	awaited map[int]chan syscall.WaitStatus
	// lingers, if set, is left a zombie for a while.
	lingers *proc.Process
}

func newReaper() *reaper {
	r := &reaper{awaited: map[int]chan syscall.WaitStatus{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			r.reap()
		}
	}()
	return r
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if r.lingers != nil && r.lingers.Exited() {
			r.lingers = nil
			time.Sleep(zombieTime)
		}
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err != nil || pid == 0 {
			return
		}
		if ended := r.awaited[pid]; ended != nil {
			ended <- status
			delete(r.awaited, pid)
		}
	}
}

func (r *reaper) linger(p proc.Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lingers = &p
}

// Start runs args[0]. It uses ForkExec, since os/exec would wait by itself.
func (r *reaper) Start(args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	return r.startAs(args[0], args, attr)
}

func (r *reaper) startAs(program string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(program, args, attr)
	if err != nil {
		return 0, nil, err
	}
	r.awaited[pid] = make(chan syscall.WaitStatus, 1)
	return pid, r.awaited[pid], nil
}

// Await is for a child that criu is about to make.
func (r *reaper) Await(pid int) <-chan syscall.WaitStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited[pid] = make(chan syscall.WaitStatus, 1)
	return r.awaited[pid]
}
