//go:build recipes

package recipes

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/test/internal/harness"
)

const (
	// insideVariable marks the copy of the test binary that runs in a host of its own.
	insideVariable = "SPOT_AGENT_TEST_INSIDE"
	// diskVariable names a folder on a disk for that host. The agent confirms no save that is in memory.
	diskVariable = "SPOT_AGENT_TEST_DISK"
	hostName     = "node1"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// host is a machine with its own processes, mounts and network, which is only
// loopback. So a recipe can name /run/nginx.pid, port 6379 or every process called
// postgres, and no program can reach a metadata server or anything else outside.
type host struct {
	*harness.Machine
	t *testing.T
	// recipe is the config of each VM that the host stands for.
	recipe string
}

// onHost runs the test again in new namespaces, and there calls test with a
// machine whose config is the recipe.
func onHost(t *testing.T, recipe string, test func(h *host)) {
	if os.Getenv(insideVariable) == "" {
		t.Parallel()
		reenter(t)
		return
	}
	if self, _ := os.Readlink("/proc/self/ns/mnt"); self == os.Getenv(insideVariable) || os.Getppid() != 1 {
		t.Fatal("the test is not in namespaces of its own")
	}
	furnish(t)
	config, err := os.ReadFile(example(recipe + ".yaml"))
	harness.Must(t, err)
	h := &host{t: t, recipe: string(config)}
	if strings.Contains(h.recipe, sampleBucket) {
		startBucket(t)
	}
	h.boot()
	test(h)
}

func (h *host) boot() {
	h.Machine = harness.NewMachine(h.t, h.recipe)
	h.replaceSystemctl()
}

// edit changes the recipe as its user would.
func (h *host) edit(sample, own string) {
	h.t.Helper()
	harness.WantText(h.t, h.recipe, sample)
	h.recipe = strings.Replace(h.recipe, sample, own, 1)
	h.Configure(h.recipe)
}

func example(name string) string { return filepath.Join(harness.Root(), "examples", name) }

func testdata(name string) string {
	return filepath.Join(harness.Root(), "test", "recipes", "testdata", name)
}

func reenter(t *testing.T) {
	outside, err := os.Readlink("/proc/self/ns/mnt")
	harness.Must(t, err)
	disk, err := os.MkdirTemp("/var/tmp", "spot-agent-test-")
	harness.Must(t, err)
	defer os.RemoveAll(disk)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	// The shell is init: it reaps orphans, and all processes end with it.
	cmd := exec.Command("unshare", "--mount-proc", "--propagation=private", "--pid", "--net", "--uts", "--ipc", "--kill-child",
		"sh", "-c", `"$@"; exit $?`, "init", os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+only)
	cmd.Env = append(os.Environ(), insideVariable+"="+outside, diskVariable+"="+disk, "SPOT_AGENT_BINARY="+harness.Binary())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, note := range regexp.MustCompile(`(?m)^ +\w+_test\.go:\d+: (.*)`).FindAllSubmatch(output, -1) {
		t.Logf("%s", note[1])
	}
}

// furnish keeps what programs write apart from the real machine's files, hides the real
// control groups, and brings loopback up.
func furnish(t *testing.T) {
	for _, folder := range []string{"/run", "/dev/shm"} {
		harness.Must(t, unix.Mount("tmpfs", folder, "tmpfs", 0, ""))
	}
	bind(t, os.Getenv(diskVariable), "/run/disk")                    // before /var is covered
	harness.Must(t, unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH)) // Nomad would add its own
	harness.Must(t, os.Chmod("/run", 0o755))
	for _, folder := range []string{"/etc", "/var"} {
		upper, work := "/run/upper"+folder, "/run/work"+folder
		harness.Must(t, os.MkdirAll(upper, 0o755))
		harness.Must(t, os.MkdirAll(work, 0o755))
		harness.Must(t, unix.Mount("overlay", folder, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", folder, upper, work)))
	}
	bind(t, "/run/disk/srv", "/srv")
	harness.Must(t, os.Chmod("/srv", 0o777)) // PostgreSQL runs as its own user
	bind(t, "/run/disk/redis", "/var/lib/redis")
	harness.Must(t, unix.Sethostname([]byte(hostName)))
	harness.Must(t, os.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost\n127.0.1.1 "+hostName+"\n"), 0o644))

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	harness.Must(t, err)
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	harness.Must(t, err)
	loopback.SetUint16(unix.IFF_UP)
	harness.Must(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
	// With 127.0.0.1 alone, the C library resolves no name for Slurm.
	alias, err := unix.NewIfreq("lo:1")
	harness.Must(t, err)
	harness.Must(t, alias.SetInet4Addr([]byte{127, 0, 1, 1}))
	harness.Must(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))
}

func bind(t *testing.T, from, to string) {
	harness.Must(t, os.MkdirAll(from, 0o755))
	harness.Must(t, os.MkdirAll(to, 0o755))
	harness.Must(t, unix.Mount(from, to, "", unix.MS_BIND, ""))
}

// start runs a program until the test ends.
func (h *host) start(program string, args ...string) *harness.Process {
	h.t.Helper()
	return harness.Start(h.t, h.Command(program, args...))
}

// run returns what a program that must succeed has printed.
func (h *host) run(program string, args ...string) string {
	h.t.Helper()
	output, err := h.Command(program, args...).CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s %v: %v\n%s", program, args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// awaitOutput runs a program again and again until it prints text.
func (h *host) awaitOutput(text, program string, args ...string) {
	h.t.Helper()
	harness.Eventually(h.t, fmt.Sprintf("%s %v to print %q", program, args, text), func() bool {
		output, _ := h.Command(program, args...).CombinedOutput()
		return strings.Contains(string(output), text)
	})
}

// preempt checks the results of a preemption against a summary such as "web=ok".
func (h *host) preempt(want string) {
	h.t.Helper()
	harness.WantResults(h.t, h.Preempt(), want)
}

// cutPower kills a program and its children, as the end of the VM does.
func cutPower(p *harness.Process) {
	if !p.Exited() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
	}
	p.Wait()
}

func listens(address string) bool {
	connection, err := net.Dial("tcp", address)
	if err == nil {
		_ = connection.Close()
	}
	return err == nil
}

func awaitListener(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, "a server on "+address, func() bool { return listens(address) })
}

// awaitMatch returns the groups of the first match in a program's output.
func awaitMatch(t *testing.T, p *harness.Process, pattern string) (groups []string) {
	t.Helper()
	matcher := regexp.MustCompile("(?m)" + pattern)
	harness.Eventually(t, "the output "+pattern, func() bool {
		gone := p.Exited()
		if groups = matcher.FindStringSubmatch(p.Stdout.String() + p.Stderr.String()); groups == nil && gone {
			t.Fatalf("%v exited without printing %s", p.Cmd.Args, pattern)
		}
		return groups != nil
	})
	return groups
}

// childrenOf lists the PIDs of a process's live children.
func childrenOf(t *testing.T, parent int) (children []int) {
	processes, err := procfs.AllProcs()
	harness.Must(t, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == parent && stat.State != "Z" {
			children = append(children, stat.PID)
		}
	}
	slices.Sort(children)
	return children
}

// writeSecret puts a file where the recipes look for it.
func writeSecret(t *testing.T, name, secret string) {
	harness.Must(t, os.MkdirAll("/etc/spot-agent", 0o755))
	harness.Must(t, os.WriteFile("/etc/spot-agent/"+name, []byte(secret+"\n"), 0o600))
}
