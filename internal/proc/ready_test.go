package proc

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestARuntimesHandlerDoesNotPassForTheProgramsOwn(t *testing.T) {
	const realTime = syscall.Signal(35)
	for name, c := range map[string]struct {
		needs, script string
		refused       syscall.Signal
		why           string
		own           syscall.Signal
	}{
		"bash": {"bash", `bash -c 'trap : EXIT 35; echo >up; sleep 1000; :'`, syscall.SIGUSR1, "EXIT trap", realTime},
		"node": {"node", `node -e 'process.on("SIGUSR2", () => {}); fs.writeFileSync("up", ""); setTimeout(() => {}, 1e6)'`, syscall.SIGTERM, "Node.js", syscall.SIGUSR2},
		"a forwarder": {"timeout", `timeout --foreground 1000 sh -c 'trap : HUP; echo >up; mkfifo idle; read _ <idle'`,
			syscall.SIGTERM, "passes it to sh", syscall.SIGHUP},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(c.needs); err != nil {
				t.Skip("needs " + c.needs)
			}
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

func TestAGoProgramIsReadyOnlyForWhatItsRuntimeOutlives(t *testing.T) {
	self, err := Find(os.Getpid())
	must(t, err)
	if term, usr1 := self.Unready(syscall.SIGTERM), self.Unready(syscall.SIGUSR1); !strings.Contains(term, "as Go does") || usr1 != "" {
		t.Errorf("got %q and %q", term, usr1)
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
