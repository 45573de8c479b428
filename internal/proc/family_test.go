package proc

import (
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestAFamilyKnowsItsOrphans(t *testing.T) {
	const untilGo = "until [ -e go ]; do sleep 0.01; done; "
	for _, reported := range []bool{true, false} {
		t.Run("the kernel reports forks: "+strconv.FormatBool(reported), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			// The last child's parent exits at once, and the child's own child is no orphan.
			cmd := start(t, dir, "sleep 1000 & echo $! >pids; "+untilGo+`(sh -c 'sleep 1000 & echo $$ >>pids; wait' &)`)
			awaitPIDs(t, dir+"/pids", 1)
			head, err := Find(cmd.Process.Pid)
			must(t, err)
			family := WatchFamily([]Process{head})
			defer family.Close()
			if !reported {
				deafen(family)
			}
			if orphans := family.Orphans(); len(orphans) > 0 {
				t.Errorf("%v are orphans while their head lives", orphans)
			}
			must(t, os.WriteFile(dir+"/go", nil, 0o644))
			want := awaitPIDs(t, dir+"/pids", 2)
			var got []int
			eventually(t, "two orphans", func() bool {
				got = nil
				for _, p := range family.Orphans() {
					if !p.Exited() {
						got = append(got, p.PID)
					}
				}
				return len(got) >= 2
			})
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("the orphans are %v, want %v", got, want)
			}
		})
	}
}

// deafen makes a family do without the kernel's events, as it must in a container.
func deafen(f *Family) {
	if f.exits.events != nil {
		_ = f.exits.events.Close()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.missedForks = true
}

func TestTheServerAtTheOtherEndIsFound(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": t.TempDir() + "/socket"} {
		listener, err := net.Listen(network, address)
		must(t, err)
		defer listener.Close()
		conn, err := net.Dial(network, listener.Addr().String())
		must(t, err)
		defer conn.Close()
		if server, found := ServerOf(conn); found && server.PID == os.Getpid() {
			t.Errorf("%s: the agent took itself for the server", network)
		}
		if network == "unix" {
			if pid := peerOf(conn.(*net.UnixConn)); pid != os.Getpid() {
				t.Errorf("the socket's peer is %d", pid)
			}
			continue
		}
		socket, err := listener.(*net.TCPListener).File()
		must(t, err)
		defer socket.Close()
		holder := exec.Command("sleep", "1000")
		holder.ExtraFiles = []*os.File{socket}
		must(t, holder.Start())
		defer func() { _, _ = holder.Process.Signal(syscall.SIGKILL), holder.Wait() }()
		eventually(t, "the process that holds the socket", func() bool {
			server, _ := ServerOf(conn)
			return server.PID == holder.Process.Pid
		})
	}
}

func TestOnlyFilesThatMayBeASaveCountAsWritten(t *testing.T) {
	dir := t.TempDir()
	start(t, dir, "touch input; exec 3>save 4>>log 5<input 6>deleted 7>/dev/null; rm deleted; echo $$ >pid; exec sleep 1000")
	p, err := Find(awaitPIDs(t, dir+"/pid", 1)[0])
	must(t, err)
	eventually(t, "the shell to be done", func() bool { return p.Activity().Name == "sleep" })
	if files := p.WrittenFiles(); len(files) != 1 || !strings.HasSuffix(files[0].Path, "/save") {
		t.Errorf("it writes %v", files)
	}
}
