package evidence

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "EVIDENCE_TEST_IS_ISOLATED"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolated runs a test again as root of a machine of its own: it has only loopback, and sees no other process.
func isolated(t *testing.T, test func()) {
	if os.Getenv(isolatedVariable) != "" {
		raiseLoopback(t)
		test()
		return
	}
	t.Parallel()
	unshare := []string{"--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"}
	if exec.Command("unshare", append(unshare, "true")...).Run() != nil && os.Getenv("CI") == "" {
		t.Skip("needs user namespaces")
	}
	cmd := exec.Command("unshare", append(unshare, os.Args[0], "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "GCE_METADATA_HOST=127.0.0.1:1")
	if output, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("%v\n%s", err, output)
	}
}

func raiseLoopback(t *testing.T) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	must(t, err)
	request.SetUint16(unix.IFF_UP)
	must(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}

// started returns once the command has printed a line. It ends with the isolated test.
func started(t *testing.T, cmd *exec.Cmd) {
	output, err := cmd.StdoutPipe()
	must(t, err)
	_, err = cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	t.Cleanup(func() { runtime.KeepAlive(cmd) }) // or its pipes would be closed
}

// inAContainer opens sockets in a new network namespace, in which two processes run.
func inAContainer(t *testing.T, open func()) {
	container := exec.Command("sh", "-ec", "sleep 600 & echo; read _")
	container.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	started(t, container)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	enter := func(namespace *os.File) { must(t, unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)) }
	home, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	defer home.Close()
	inside, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", container.Process.Pid))
	must(t, err)
	defer inside.Close()
	enter(inside)
	defer enter(home)
	raiseLoopback(t)
	open()
}

func listen(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func dial(t *testing.T, address string) *net.TCPConn {
	client, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client.(*net.TCPConn)
}

func accept(t *testing.T, listener net.Listener) net.Conn {
	server, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// awaitConnections allows for packets that the kernel has yet to deliver.
func awaitConnections(t *testing.T, when string, port, want int) {
	t.Helper()
	for giveUp := time.Now().Add(20 * time.Second); ; time.Sleep(time.Millisecond) {
		if got, err := Connections(port); got == want && err == nil {
			return
		} else if time.Now().After(giveUp) {
			t.Fatalf("%s: got %d and %v, want %d", when, got, err, want)
		}
	}
}

func TestAConnectionCountsWhileItsClientWaits(t *testing.T) {
	isolated(t, func() {
		if SeesServer(80) {
			t.Error("it saw a server before there was one")
		}
		listener := listen(t, "127.0.0.1:80")
		if awaitConnections(t, "with no client", 80, 0); !SeesServer(80) {
			t.Error("it did not see the server")
		}
		client := dial(t, "127.0.0.1:80")
		awaitConnections(t, "in the accept queue", 80, 1)
		server := accept(t, listener)
		must(t, listener.Close())
		must(t, client.CloseWrite())
		_, err := io.ReadAll(server)
		must(t, err)
		awaitConnections(t, "half closed", 80, 1)
		must(t, server.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		_, _ = server.Write(make([]byte, 16<<20)) // more than the client's buffer takes
		must(t, server.Close())
		if awaitConnections(t, "with its answer unsent", 80, 1); !SeesServer(80) {
			t.Error("it did not see a server that drains")
		}
		_, err = io.Copy(io.Discard, client)
		must(t, err)
		awaitConnections(t, "answered", 80, 0)

		listener = listen(t, "127.0.0.1:81")
		dial(t, "127.0.0.1:81")
		must(t, accept(t, listener).Close())
		awaitConnections(t, "answered, although the client stays", 81, 0)
	})
}

func TestConnectionsAreCountedOnceInEachNetwork(t *testing.T) {
	isolated(t, func() {
		serve := func() {
			listen(t, "127.0.0.1:80")
			dial(t, "127.0.0.1:80")
		}
		inAContainer(t, serve)
		if awaitConnections(t, "in a container", 80, 1); !SeesServer(80) {
			t.Error("it did not see the server")
		}
		inAContainer(t, serve)
		serve()
		awaitConnections(t, "in two, and outside", 80, 3)
	})
}

func TestDockersProxySaysWhereAPortLeads(t *testing.T) {
	isolated(t, func() {
		proxy := filepath.Join(t.TempDir(), "docker-proxy")
		must(t, os.Symlink("/bin/sh", proxy))
		started(t, exec.Command(proxy, "-c", "echo; read _", "-proto", "tcp", "-host-ip", "0.0.0.0", "-host-port", "8080", "-container-ip", "127.0.0.2", "-container-port", "80"))
		pids, _ := listNetworks()
		if got := fmt.Sprint(dockerTargets(8080, pids), dockerTargets(80, pids)); got != "[127.0.0.2:80] []" {
			t.Errorf("got %s", got)
		}
	})
}
