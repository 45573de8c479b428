package proc

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/testutil/needs"
)

func TestARuntimesHandlerDoesNotPassForTheProgramsOwn(t *testing.T) {
	const realTime = syscall.Signal(35)
	for name, c := range map[string]struct {
		needs, script string
		refused       syscall.Signal
		why           string
		own           syscall.Signal
	}{
		"bash":                 {"bash", `bash -c 'trap : EXIT 35; echo >up; sleep 1000; :'`, syscall.SIGUSR1, "EXIT trap", realTime},
		"bash with both traps": {"bash", `bash -c 'trap : EXIT USR1; echo >up; sleep 1000; :'`, syscall.SIGUSR2, "has no handler", syscall.SIGUSR1},
		"bash, a trap removed": {"bash", `bash -c 'trap : EXIT HUP TERM; trap - TERM; echo >up; sleep 1000; :'`, syscall.SIGTERM, "has no handler", syscall.SIGHUP},
		"node":                 {"node", `node -e 'process.on("SIGUSR2", () => {}); fs.writeFileSync("up", ""); setTimeout(() => {}, 1e6)'`, syscall.SIGTERM, "Node.js", syscall.SIGUSR2},
		"a forwarder": {"timeout", `timeout --foreground 1000 sh -c 'trap : HUP; echo >up; mkfifo idle; read _ <idle'`,
			syscall.SIGTERM, "passes it to sh", syscall.SIGHUP},
	} {
		t.Run(name, func(t *testing.T) {
			needs.Program(t, c.needs)
			dir := t.TempDir()
			process, err := Find(start(t, dir, "exec "+c.script).Process.Pid)
			must(t, err)
			eventually(t, "its own handler", func() bool { _, err := os.Stat(dir + "/up"); return err == nil && process.Unready(c.own) == "" })
			if why := process.Unready(c.refused); !strings.Contains(why, c.why) {
				t.Errorf("got %q", why)
			}
		})
	}
}

func TestASubshellDoesNotPassForHavingItsParentsTrap(t *testing.T) {
	for _, own := range []string{":", "trap : EXIT"} {
		dir := t.TempDir()
		start(t, dir, `exec bash -c 'trap : EXIT USR1 INT; (`+own+`; echo $BASHPID >pid; sleep 1000; :); :'`)
		subshell, err := Find(awaitPIDs(t, dir+"/pid", 1)[0])
		must(t, err)
		for range 100 {
			if usr1, interrupt := subshell.Unready(syscall.SIGUSR1), subshell.Unready(syscall.SIGINT); usr1 == "" || interrupt == "" {
				t.Fatalf("with %q: got %q and %q", own, usr1, interrupt)
			}
			time.Sleep(time.Millisecond)
		}
	}
}

func TestAGoProgramIsReadyForWhatItHasAskedFor(t *testing.T) {
	const source = `package main
import ("os"; "os/signal"; "syscall"; "time")
func main() { signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP); os.WriteFile("up", nil, 0o600); time.Sleep(time.Hour) }`
	for flags, want := range map[string][2]string{"": {"", "has no handler"}, "-s": {"rehearse", "rehearse"}} {
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/job.go", []byte(source), 0o600))
		must(t, exec.Command("go", "build", "-C", dir, "-ldflags="+flags, "job.go").Run())
		job, err := Find(start(t, dir, "exec ./job").Process.Pid)
		must(t, err)
		eventually(t, "its handler", func() bool { _, err := os.Stat(dir + "/up"); return err == nil })
		hup, term, usr1 := job.Unready(syscall.SIGHUP), job.Unready(syscall.SIGTERM), job.Unready(syscall.SIGUSR1)
		if (hup == "") != (want[0] == "") || !strings.Contains(hup, want[0]) || !strings.Contains(term, want[1]) || usr1 != "" {
			t.Errorf("with %q: got %q, %q and %q", flags, hup, term, usr1)
		}
	}
}

func TestWhoIsSureToDie(t *testing.T) {
	const blocks = "signal.pthread_sigmask(signal.SIG_BLOCK, [10])"
	for name, c := range map[string]struct {
		setup, loop string
		dies        bool
	}{
		"asleep":            {"pass", "signal.pause()", true},
		"busy":              {"pass", "pass", true},
		"it ignores it":     {"signal.signal(10, signal.SIG_IGN)", "signal.pause()", false},
		"in sigwait":        {blocks, "signal.sigwait([10])", false},
		"in and out of one": {blocks, "signal.sigtimedwait([10], 0.0001)", false},
	} {
		t.Run(name, func(t *testing.T) {
			needs.Program(t, "python3")
			dir := t.TempDir()
			start(t, dir, "exec python3 -c 'import os, signal; "+c.setup+`; print(os.getpid(), file=open("pid", "w"), flush=True)`+"\nwhile True: "+c.loop+"'")
			process, err := Find(awaitPIDs(t, dir+"/pid", 1)[0])
			must(t, err)
			for range 500 {
				if dies := process.WouldDieOf(syscall.SIGUSR1, time.Now().Add(time.Minute)); dies != c.dies {
					t.Fatalf("got %v", dies)
				} else if dies {
					break
				}
			}
		})
	}
}

func TestABlockedSignalNeedsAReader(t *testing.T) {
	const sig = syscall.SIGUSR1
	if why := startBlocking(t, setOf(sig), setOf(sig)).Unready(sig); why != "" {
		t.Errorf("with a signalfd: got %q", why)
	}
	if startBlocking(t, setOf(sig), setOf()).Unready(sig) == "" || startBlocking(t, setOf(), setOf(sig)).Unready(sig) == "" {
		t.Error("it is ready without a reader, or without blocking the signal")
	}
}
