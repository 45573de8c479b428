package pause

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
	"spot-agent/internal/testutil/mountns"
)

const agentEnv = "SPOT_TEST_PAUSE"

// TestMain can play an agent that pauses a process and then does nothing more.
func TestMain(m *testing.M) {
	var pid int
	var limit time.Duration
	if n, _ := fmt.Sscan(os.Getenv(agentEnv), &pid, &limit); n < 2 {
		os.Exit(m.Run())
	}
	if os.Args[1] == "nobody" {
		_ = syscall.Setuid(65534)
	}
	target, _ := proc.Find(pid)
	p, err := Start()
	if err == nil {
		err = p.Pause(context.Background(), []proc.Process{target}, false, limit)
	}
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startAgent(t *testing.T, user string, target proc.Process, limit time.Duration) *job {
	newPauser(t) // for its check of the rights
	return start(t, "env", fmt.Sprint(agentEnv, "=", target.PID, " ", int64(limit)), os.Args[0], user)
}

func TestNothingWritesDuringAPause(t *testing.T) {
	t.Parallel()
	j := python(t, `
import subprocess
log = os.open('log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def relay():
    os.write(log, b't')
    threading.Thread(target=relay).start()
relay()
ready()
while True: subprocess.run(['sh', '-c', '(echo a >>log; echo b >>log); echo c >>log'])`)
	p := newPauser(t)
	for range 40 {
		must(t, p.Pause(t.Context(), j.alone(), true, long))
		size := j.size("log")
		for _, process := range append(Descendants(j.alone()), j.Process) {
			for _, id := range threadsOf(process.PID) {
				status := readStatus(process.PID, id)
				if stat, err := readStat(id); err == nil && stat.Flags&flagExiting == 0 && status["TracerPid"] == "0" {
					t.Fatalf("thread %d of %s was missed", id, process)
				}
			}
		}
		if now := j.size("log"); now != size {
			t.Fatalf("the log grew from %d to %d bytes during the pause", size, now)
		}
		resume(t, p)
		eventually(t, "the job goes on", func() bool { return j.size("log") > size })
	}
}

func TestAWriteIsWaitedFor(t *testing.T) {
	t.Parallel()
	const whole = 16 << 20
	j := python(t, `
file, data = os.open('file', os.O_WRONLY | os.O_CREAT), bytes(16 << 20)
ready()
while True: os.pwrite(file, data, 0); os.ftruncate(file, 1)`)
	p := newPauser(t)
	for range 5 {
		eventually(t, "a write is under way", func() bool { return j.size("file")%whole > 1 })
		must(t, p.Pause(t.Context(), j.alone(), false, long))
		if size := j.size("file"); size != 1 && size != whole {
			t.Fatalf("paused after %d bytes of a write", size)
		}
		resume(t, p)
	}
}

func TestChildrenRunUnlessAskedFor(t *testing.T) {
	t.Parallel()
	j := start(t, "sh", "-c", "sleep 1000 & echo $!; wait")
	child, p := j.named(), newPauser(t)
	for _, withChildren := range []bool{false, true} {
		must(t, p.Pause(t.Context(), j.alone(), withChildren, long))
		if !isTraced(j.Process) || isTraced(child) != withChildren {
			t.Errorf("withChildren %v: the shell is %s and its child %s", withChildren, state(j.Process), state(child))
		}
		resume(t, p)
	}
}

func TestNoCallFailsOrEndsEarly(t *testing.T) {
	t.Parallel()
	// Each call would wait for an hour. The job prints what each returns.
	calls := []struct {
		code    string
		numbers []int
	}{
		{"libc.epoll_pwait(libc.epoll_create1(0), room, 1, 3600000, None)", []int{unix.SYS_EPOLL_PWAIT}},
		{"libc.sigtimedwait(room, None, hour)", []int{unix.SYS_RT_SIGTIMEDWAIT}},
		{"libc.recv(near.fileno(), room, 1, 0)", []int{unix.SYS_RECVFROM}},
		{fmt.Sprintf("libc.syscall(%d, ctypes.c_ulong(aio.value), 1, 1, room, hour)", unix.SYS_IO_GETEVENTS), []int{unix.SYS_IO_GETEVENTS}},
		{"libc.nanosleep(hour, None)", []int{unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_RESTART_SYSCALL}},
	}
	script := fmt.Sprintf(`
import socket
libc, room, hour = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(256), (ctypes.c_long * 2)(3600, 0)
near, far = socket.socketpair()
near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, bytes(hour))
aio = ctypes.c_ulong()
libc.syscall(%d, 1, ctypes.byref(aio))
signal.signal(signal.SIGUSR1, lambda *_: print('handled'))
ready()
`, unix.SYS_IO_SETUP)
	for _, c := range calls {
		script += "print(" + c.code + ", ctypes.get_errno())\n"
	}
	j, p := python(t, script), newPauser(t)
	for _, c := range calls {
		for _, signal := range []syscall.Signal{0, 0, syscall.SIGWINCH, syscall.SIGUSR1} { // the job ignores SIGWINCH
			awaitCall(t, j.Process, c.numbers...)
			must(t, p.Pause(t.Context(), j.alone(), false, long))
			must(t, j.Signal(signal))
			resume(t, p)
		}
		j.expect("handled")
		j.expect(fmt.Sprint("-1 ", int(unix.EINTR)))
	}
}

func TestEachSignalArrivesOnce(t *testing.T) {
	t.Parallel()
	// Real-time signals queue up, and the handler writes one byte for each.
	const signal, count = syscall.Signal(40), 3000
	j := python(t, `
signal.signal(40, lambda *_: None)
signal.set_wakeup_fd(os.open('got', os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK))
ready()
sys.stdin.readline()
print('done')`)
	p, sent := newPauser(t), make(chan struct{})
	go func() {
		defer close(sent)
		for range count {
			_ = syscall.Kill(j.PID, signal)
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 1000}, nil)
		}
	}()
	for sending := true; sending; {
		must(t, p.Pause(t.Context(), j.alone(), false, long))
		resume(t, p)
		select {
		case <-sent:
			sending = false
		default:
		}
	}
	j.say("")
	j.expect("done")
	if got := j.size("got"); got != count {
		t.Errorf("%d signals arrived, want %d", got, count)
	}
}

func TestTheParentHearsNothing(t *testing.T) {
	t.Parallel()
	j := python(t, `
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
signal.sigtimedwait([signal.SIGCHLD], 0)
child = os.fork() or time.sleep(1000)
ready()
print(child)
input()
print(len(signal.sigpending()), os.waitpid(child, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))
print(os.waitpid(child, 0)[1])`)
	child, p := []proc.Process{j.named()}, newPauser(t)
	must(t, p.Pause(t.Context(), child, false, long))
	resume(t, p)
	must(t, p.Pause(t.Context(), child, false, long))
	j.say("")
	j.expect("0 (0, 0)")
	// It hears of a death, though, while the pause still lasts.
	must(t, child[0].Signal(syscall.SIGKILL))
	j.expect(strconv.Itoa(int(syscall.SIGKILL)))
	resume(t, p)
	must(t, p.Pause(t.Context(), child, true, long))
}

func TestAnInteractiveShellKeepsItsJob(t *testing.T) {
	t.Parallel()
	j := start(t, "script", "-qc", "exec bash --norc -i", "/dev/null")
	j.say(`sh -c 'sh -c "echo \$\$ >pid; read line"; exit 7'; echo "status=$?"`)
	eventually(t, "the job runs", func() bool { return j.size("pid") > 0 })
	content, _ := os.ReadFile(j.cmd.Dir + "/pid")
	pid, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	stat, err := readStat(pid)
	must(t, err)
	top := Job(find(t, pid))
	if top.PID != stat.PPID {
		t.Fatalf("the job starts at %s, want pid %d", top, stat.PPID)
	}
	p := newPauser(t)
	must(t, p.Pause(t.Context(), []proc.Process{top}, true, long))
	j.say("go on\nexit")
	resume(t, p)
	if said, _ := io.ReadAll(j.output); !strings.Contains(string(said), "status=7") || strings.Contains(string(said), "Stopped") {
		t.Errorf("the terminal shows:\n%s", said)
	}
}

func TestAStoppedJobStaysStopped(t *testing.T) {
	t.Parallel()
	j, p := start(t, "cat"), newPauser(t)
	must(t, j.Signal(syscall.SIGSTOP))
	eventually(t, "it stops", j.Stopped)
	must(t, p.Pause(t.Context(), j.alone(), false, long))
	resume(t, p)
	eventually(t, "it is stopped as before", j.Stopped)
	must(t, j.Signal(syscall.SIGCONT))
	j.say("alive")
	j.expect("alive")
}

func TestThePauseEndsByItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit         time.Duration
		agent, tracer syscall.Signal
	}{
		"the agent is killed":  {limit: time.Hour, agent: syscall.SIGKILL},
		"the tracer is killed": {limit: time.Hour, tracer: syscall.SIGKILL},
		"the agent is stopped": {limit: time.Second, agent: syscall.SIGSTOP},
		"both are stopped":     {limit: time.Second, agent: syscall.SIGSTOP, tracer: syscall.SIGSTOP},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := start(t, "cat")
			agent := startAgent(t, "root", j.Process, c.limit)
			agent.expect("<nil>")
			must(t, Descendants(agent.alone())[0].Signal(c.tracer))
			must(t, agent.Signal(c.agent))
			awaitFree(t, j.Process)
			j.say("alive")
			j.expect("alive")
		})
	}
}

func TestResumeSaysThatThePauseHadLapsed(t *testing.T) {
	t.Parallel()
	j, p := start(t, "cat"), newPauser(t)
	const limit = 100 * time.Millisecond
	eventually(t, "a short pause succeeds", func() bool { return p.Pause(t.Context(), j.alone(), false, limit) == nil })
	awaitFree(t, j.Process)
	for range 2 {
		if held, err := p.Resume(); !errors.Is(err, ErrLapsed) || held < limit {
			t.Errorf("after the limit: held %v, %v", held, err)
		}
	}
	must(t, p.Pause(t.Context(), j.alone(), false, long))
	must(t, p.tracer.Kill())
	awaitFree(t, j.Process)
	if _, err := p.Resume(); !errors.Is(err, ErrLapsed) {
		t.Errorf("after the tracer's death: %v", err)
	}
	must(t, p.Pause(t.Context(), j.alone(), false, long))
	resume(t, p)
	resume(t, p)
	must(t, p.Pause(t.Context(), j.alone(), false, long))
	p.Close()
	if isTraced(j.Process) {
		t.Error("the pause outlasted Close")
	}
}

func TestWhatIsNeverPaused(t *testing.T) {
	t.Parallel()
	j, p, other := start(t, "cat"), newPauser(t), newPauser(t)
	spared := []proc.Process{find(t, os.Getpid()), find(t, p.tracer.Pid), find(t, other.tracer.Pid)}
	for _, process := range spared {
		if !Exempt(process) {
			t.Fatalf("%s is not exempt", process)
		}
	}
	if !Exempt(find(t, 1)) || !Exempt(find(t, os.Getppid())) || Exempt(j.Process) {
		t.Fatal("PID 1 and the agent's parent are exempt, and a job is not")
	}
	must(t, p.Pause(t.Context(), append(spared, proc.Process{PID: j.PID, Start: j.Start - 1}), true, long))
	for _, process := range append(spared, j.Process) {
		if isTraced(process) {
			t.Errorf("%s was paused", process)
		}
	}
}

func TestARefusalSaysWhyAndLeavesNothingPaused(t *testing.T) {
	t.Parallel()
	first, p := start(t, "cat"), newPauser(t)
	debugger := python(t, fmt.Sprintf(`
child = os.fork() or time.sleep(1000)
ctypes.CDLL(None).ptrace(%d, child, None, None)
ready()
print(child)
input()`, unix.PTRACE_SEIZE))
	traced := debugger.named()
	err := p.Pause(t.Context(), []proc.Process{first.Process, traced}, false, long)
	if want := fmt.Sprintf("%s cannot be paused: %s is tracing it", traced, debugger.Process); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	awaitFree(t, first.Process)
	if said := startAgent(t, "nobody", first.Process, long).line(); !strings.Contains(said, fmt.Sprintf("(pid %d) cannot be paused: it is another user's", first.PID)) {
		t.Errorf("an agent that is not root says: %s", said)
	}
}

func TestTwoPausesOfOneJobTakeTurns(t *testing.T) {
	t.Parallel()
	a, b := start(t, "cat").Process, start(t, "cat").Process
	var pauses sync.WaitGroup
	for _, order := range [][]proc.Process{{a, b}, {b, a}} {
		p := newPauser(t)
		pauses.Go(func() {
			for range 30 {
				if err := p.Pause(t.Context(), order, false, long); err != nil || state(a) != "t" && !isTraced(a) {
					t.Errorf("%v, and it is in state %s", err, state(a))
				}
				_, _ = p.Resume()
			}
		})
	}
	pauses.Wait()
}

func TestAVforkParentIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	j := python(t, `
os.mkfifo('fifo')
ready()
print(os.waitpid(os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 5, 'fifo', os.O_RDONLY, 0)]), 0)[1])`)
	eventually(t, "the child exists", func() bool { return len(Descendants(j.alone())) > 0 })
	p := newPauser(t)
	for _, withChildren := range []bool{true, false, true} {
		must(t, p.Pause(t.Context(), j.alone(), withChildren, long))
		resume(t, p)
	}
	must(t, os.WriteFile(j.cmd.Dir+"/fifo", nil, 0))
	j.expect("0")
}

func TestAJobWhoseThreadsExecOrLeave(t *testing.T) {
	t.Parallel()
	p := newPauser(t)
	j := python(t, `
threading.Thread(target=lambda: (input(), os.execvp('sh', ['sh', '-c', 'echo replaced; exec cat']))).start()
for _ in range(20): threading.Thread(target=time.sleep, args=[1000]).start()
ready()
ctypes.CDLL(None).pthread_exit(None)`)
	eventually(t, "the first thread has left", func() bool { return state(j.Process) == "Z" })
	must(t, p.Pause(t.Context(), j.alone(), true, long))
	j.say("")
	for find(t, j.PID).Name != "cat" {
		resume(t, p)
		must(t, p.Pause(t.Context(), j.alone(), true, long))
	}
	if !isTraced(j.Process) {
		t.Error("the new program is not paused")
	}
	resume(t, p)
	j.expect("replaced")
}

func TestOnADeadMountOnlyAChangeIsWaitedFor(t *testing.T) {
	mountns.Run(t, func(folder string) {
		device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
		must(t, err)
		defer device.Close()
		must(t, unix.Mount("dead", folder, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))
		reader, writer := python(t, fmt.Sprintf("ready()\nopen('%s/file')", folder)), python(t, fmt.Sprintf("ready()\nopen('%s/file', 'w')", folder))
		awaitCall(t, reader.Process, unix.SYS_OPENAT)
		awaitCall(t, writer.Process, unix.SYS_OPENAT)
		p := newPauser(t)
		must(t, p.Pause(t.Context(), reader.alone(), false, long))
		resume(t, p)
		if err := p.Pause(t.Context(), writer.alone(), false, 50*time.Millisecond); err == nil || !strings.Contains(err.Error(), writer.String()+" could not be paused") {
			t.Errorf("at the limit: %v", err)
		}
		bystander := start(t, "cat")
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for ctx.Err() == nil && !isTraced(bystander.Process) {
				time.Sleep(time.Millisecond)
			}
			cancel()
		}()
		if err := p.Pause(ctx, []proc.Process{writer.Process, bystander.Process}, false, time.Hour); !errors.Is(err, context.Canceled) {
			t.Errorf("when called off: %v", err)
		}
		awaitFree(t, bystander.Process)
		must(t, p.Pause(t.Context(), bystander.alone(), false, long))
		resume(t, p)
	})
}

func TestJobAndDescendants(t *testing.T) {
	t.Parallel()
	j := start(t, "sh", "-c", `timeout 1000 sh -c 'echo $$; setsid sh -c "echo \$\$; exec sleep 1000"; :'; :`)
	worker, rank := j.named(), j.named()
	if got := Job(worker); got.PID != j.PID {
		t.Errorf("the worker's job is %s, want %s", got, j.Process)
	}
	if got := Job(rank); got != rank {
		t.Errorf("a process in a session of its own belongs to %s", got)
	}
	if below := Descendants(j.alone()); len(below) != 3 || below[1].PID != worker.PID || below[2].PID != rank.PID {
		t.Errorf("below the job: %v", below)
	}
	if below := Descendants([]proc.Process{{PID: j.PID, Start: j.Start - 1}}); len(below) != 0 {
		t.Errorf("below a process that has ended: %v", below)
	}
	beside := exec.Command("sleep", "1000")
	must(t, beside.Start())
	defer func() { _, _ = beside.Process.Kill(), beside.Wait() }()
	if p := find(t, beside.Process.Pid); Job(p) != p {
		t.Errorf("a job in the agent's own session starts at %s", Job(p))
	}
}

func BenchmarkPauseAndResume(b *testing.B) {
	j, p := start(b, "cat"), newPauser(b)
	for b.Loop() {
		must(b, p.Pause(b.Context(), j.alone(), true, long))
		resume(b, p)
	}
}
