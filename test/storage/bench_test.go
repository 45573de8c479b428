//go:build bench

package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	largeSize   = 1024 * mib
	smallCount  = 10_000
	smallSize   = 4 << 10
	memoryLimit = 256 * mib
	streamRatio = 8
)

// The service as the benchmark models it.
var model = gcstest.Options{Rate: 25 * mib, Latency: 20 * time.Millisecond, WriteInterval: time.Second}

// rclone's best settings are among these; the agent gets as many tries.
var (
	rcloneAlways = []string{
		"--gcs-anonymous", "--gcs-no-check-bucket", "--gcs-bucket-policy-only", "--config=/dev/null", "--retries=1",
		"--no-check-dest", "--fast-list", "--ignore-checksum", "--inplace", "--buffer-size=0", "--no-update-dir-modtime",
	}
	rcloneSmall = []string{"--transfers=64", "--transfers=128", "--transfers=256"}
	rcloneLarge = []string{
		"--multi-thread-streams=16 --multi-thread-chunk-size=64M --multi-thread-write-buffer-size=1M",
		"--multi-thread-streams=32 --multi-thread-chunk-size=32M --multi-thread-write-buffer-size=1M",
		"--multi-thread-streams=64 --multi-thread-chunk-size=16M",
	}
)

// cost is what one run of a program took.
type cost struct {
	wall, cpu time.Duration
	peak      int64
	settings  string
}

func fastest(costs []cost) cost {
	best := slices.MinFunc(costs, func(a, b cost) int { return cmp.Compare(a.wall, b.wall) })
	for _, c := range costs {
		best.peak = max(best.peak, c.peak)
	}
	return best
}

type bench struct {
	*testing.T
	store  *gcstest.Lean
	server *gcstest.Server
	runs   int
	// repeat is the last source's second upload, with nothing changed.
	repeat cost
}

func newBench(t *testing.T) *bench {
	b, opts := &bench{T: t, store: gcstest.NewLean()}, model
	opts.Store = b.store
	b.server = gcstest.Start(t, opts)
	return b
}

// measure runs a program under GNU time. A child of this process would inherit its peak memory.
func (b *bench) measure(cmd *exec.Cmd) cost {
	report := filepath.Join(b.TempDir(), "peak")
	timed := exec.Command("time", append([]string{"-f", "%M", "-o", report}, cmd.Args...)...)
	timed.Env = cmd.Env
	began := time.Now()
	output, err := timed.CombinedOutput()
	wall := time.Since(began)
	if err != nil {
		b.Errorf("%v: %v\n%s", cmd.Args, err, output)
		return cost{}
	}
	text, _ := os.ReadFile(report)
	kib, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	if err != nil {
		b.Error(err)
	}
	return cost{wall: wall, cpu: timed.ProcessState.UserTime() + timed.ProcessState.SystemTime(), peak: kib << 10}
}

func (b *bench) rclone(settings, from, to string) cost {
	args := slices.Concat([]string{"copy", from, to, "--gcs-endpoint=http://" + b.server.Host + "/storage/v1/"}, rcloneAlways, strings.Fields(settings))
	cmd := exec.Command("rclone", args...)
	cmd.Env = append(b.server.Env(), "PATH="+os.Getenv("PATH"))
	c := b.measure(cmd)
	c.settings = settings
	return c
}

// thenSync adds the time to reach the disk, which restore includes and rclone does not.
func thenSync(c cost) cost {
	began := time.Now()
	syscall.Sync()
	c.wall += time.Since(began)
	return c
}

// agent uploads source to a new prefix, restores it on another VM, and compares the two.
func (b *bench) agent(source string, compare func(*testing.T, string, string)) (up, down cost) {
	b.runs++
	prefix := fmt.Sprint("agent-", b.runs, "/")
	keys := "restore: true, upload: gs://" + gcstest.Bucket + "/" + prefix
	sender, receiver := newVM(b.T, b.server, keys), newVM(b.T, b.server, keys)
	if err := os.Rename(source, sender.data); err != nil {
		b.Fatal(err)
	}
	syscall.Sync()
	up = b.measure(sender.Agent("rehearse", "--yes"))
	b.repeat = b.measure(sender.Agent("rehearse", "--yes"))
	if err := os.Rename(sender.data, source); err != nil {
		b.Fatal(err)
	}
	down = b.measure(receiver.Agent("restore"))
	compare(b.T, source, receiver.data)
	b.store.Drop(prefix)
	if !keepsRestored(source) {
		_ = os.RemoveAll(receiver.data)
	}
	return up, down
}

// keepsRestored leaves small files until the end: for half a minute after many
// are deleted, ext4 is slow to create more, which would count against the next run.
func keepsRestored(source string) bool { return filepath.Base(source) == "small" }

func sameFiles(t *testing.T, a, b string) {
	if output, err := exec.Command("diff", "-rq", a, b).CombinedOutput(); err != nil {
		t.Errorf("%s and %s differ: %v\n%.500s", a, b, err, output)
	}
}

// sameCount is for data that takes long to compare, and that restore has verified.
func sameCount(t *testing.T, a, b string) {
	count := func(root string) (n, size int64) {
		_ = filepath.Walk(root, func(_ string, info os.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				n, size = n+1, size+info.Size()
			}
			return err
		})
		return n, size
	}
	if want, got := fmt.Sprint(count(a)), fmt.Sprint(count(b)); got != want {
		t.Errorf("restored files and bytes: %s, want %s", got, want)
	}
}

func largeFile(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "large")
	archivetest.Write(t, dir, map[string]string{"model.pt": archivetest.Random(1, largeSize)})
	return dir
}

func smallFiles(t *testing.T, count int) string {
	dir := filepath.Join(t.TempDir(), "small")
	for i := range count {
		archivetest.Write(t, dir, map[string]string{fmt.Sprintf("%03d/%06d.bin", i/100, i): archivetest.Random(i, smallSize)})
	}
	return dir
}

func (b *bench) judgeSpeed(what string, agent, other cost, name string, least float64) {
	fmt.Printf("%-24s agent %6.2f s  %-10s %6.2f s  %s\n", what, agent.wall.Seconds(), name, other.wall.Seconds(), other.settings)
	target.AtLeast(b, what+", speed over "+name+"'s", other.wall.Seconds()/agent.wall.Seconds(), least, "x")
}

func (b *bench) judgeMemory(what string, c cost) {
	fmt.Printf("%-24s %.1f s, CPU %.1f s\n", what, c.wall.Seconds(), c.cpu.Seconds())
	target.Below(b, what+", peak memory", float64(c.peak)/mib, memoryLimit/mib, "MiB")
}

// oneStream times a whole file over one connection, each way at once.
func (b *bench) oneStream(path string) (up, down cost) {
	bucket, err := gcs.Open(store.Location{Bucket: gcstest.Bucket}, store.Options{Emulator: b.server.Host, StallTimeout: time.Minute})
	data, readErr := os.ReadFile(path)
	if err := cmp.Or(err, readErr); err != nil {
		b.Error(err)
		return up, down
	}
	object := store.Describe("stream/up", data)
	b.server.Put("stream/down", data)
	timed := func(c *cost, transfer func() error) func() {
		return func() {
			began := time.Now()
			if err := transfer(); err != nil {
				b.Error(err)
			}
			c.wall = time.Since(began)
		}
	}
	var both sync.WaitGroup
	both.Go(timed(&up, func() error { return bucket.Create(b.Context(), object, bytes.NewReader(data)) }))
	both.Go(timed(&down, func() error {
		_, err := bucket.ReadRange(b.Context(), store.Object{Name: "stream/down", Size: object.Size}, 0, object.Size, io.Discard)
		return err
	}))
	both.Wait()
	b.store.Drop("stream/")
	return up, down
}

func TestSpeedOfOneLargeFile(t *testing.T) {
	b, source := newBench(t), largeFile(t)
	remote := ":gcs:" + gcstest.Bucket + "/rclone"

	// rclone can send a file to Cloud Storage over only one connection. These
	// three mostly wait for the rate cap, so they run together.
	var rcloneUp cost
	var slow sync.WaitGroup
	slow.Go(func() { rcloneUp = b.rclone("", source, remote) })
	streamUp, streamDown := b.oneStream(filepath.Join(source, "model.pt"))
	slow.Wait()

	var ups, downs, rcloneDowns, rcloneSynced []cost
	for _, settings := range rcloneLarge {
		up, down := b.agent(source, sameFiles)
		ups, downs = append(ups, up), append(downs, down)
		copied := t.TempDir()
		syscall.Sync()
		cached := b.rclone(settings, remote, copied)
		rcloneDowns, rcloneSynced = append(rcloneDowns, cached), append(rcloneSynced, thenSync(cached))
		sameFiles(t, source, copied)
		_ = os.RemoveAll(copied)
	}
	up, down := fastest(ups), fastest(downs)
	b.judgeSpeed("1 GiB up", up, streamUp, "one stream", streamRatio)
	b.judgeSpeed("1 GiB down", down, streamDown, "one stream", streamRatio)
	b.judgeSpeed("1 GiB up", up, rcloneUp, "rclone", 1)
	b.judgeSpeed("1 GiB down", down, fastest(rcloneDowns), "rclone", 1)
	b.judgeSpeed("1 GiB down, synced", down, fastest(rcloneSynced), "rclone", 1)
	b.judgeMemory("1 GiB up", up)
	b.judgeMemory("1 GiB down", down)

	b.store.Drop("")
	opts := model
	opts.Store = gcstest.Fake(t, "")
	b.server = gcstest.Start(t, opts)
	up, down = b.agent(source, sameFiles)
	b.judgeSpeed("1 GiB up, on the fake", up, streamUp, "one stream", streamRatio)
	b.judgeSpeed("1 GiB down, on the fake", down, streamDown, "one stream", streamRatio)
}

func TestSpeedOfSmallFiles(t *testing.T) {
	b, source := newBench(t), smallFiles(t, smallCount)
	var ups, downs, rcloneUps, rcloneDowns []cost
	for i, settings := range rcloneSmall {
		up, down := b.agent(source, sameFiles)
		ups, downs = append(ups, up), append(downs, down)
		remote, copied := fmt.Sprint(":gcs:", gcstest.Bucket, "/rclone-", i), t.TempDir()
		syscall.Sync()
		rcloneUps = append(rcloneUps, b.rclone(settings, source, remote))
		rcloneDowns = append(rcloneDowns, b.rclone(settings, remote, copied))
		sameFiles(t, source, copied)
		b.store.Drop("")
	}
	b.judgeSpeed("10,000 files up", fastest(ups), fastest(rcloneUps), "rclone", 1)
	b.judgeSpeed("10,000 files down", fastest(downs), fastest(rcloneDowns), "rclone", 1)
	b.judgeMemory("10,000 files up", fastest(ups))
	b.judgeMemory("10,000 files down", fastest(downs))
}

func TestMemoryAtTenTimesTheSize(t *testing.T) {
	b, source := newBench(t), filepath.Join(t.TempDir(), "large")
	archivetest.Write(t, source, map[string]string{"model.pt": ""})
	if err := os.Truncate(filepath.Join(source, "model.pt"), 10*largeSize); err != nil {
		t.Fatal(err)
	}
	up, down := b.agent(source, sameCount)
	b.judgeMemory("10 GiB up", up)
	b.judgeMemory("10 GiB down", down)
	up, down = b.agent(smallFiles(t, 10*smallCount), sameCount)
	b.judgeMemory("100,000 files up", up)
	b.judgeMemory("100,000 files down", down)
	b.judgeMemory("100,000 files up again", b.repeat)
}

// TestMemoryAtRest judges what a daemon keeps of an upload once it is over.
func TestMemoryAtRest(t *testing.T) {
	b := newBench(t)
	v := newVM(t, b.server, upload)
	harness.Must(t, os.Rename(smallFiles(t, smallCount), v.data))
	v.write(files{"model.pt": random(1, 256*mib)})
	daemon := v.Daemon()
	judge := func(when string) {
		time.Sleep(5 * time.Second)
		process, err := procfs.NewProc(daemon.PID())
		harness.Must(t, err)
		status, err := process.NewStatus()
		harness.Must(t, err)
		target.IdleMemory(t, when, status.VmRSS, status.RssAnon)
	}
	judge("idle with upload set")
	v.Run(0, "rehearse", "--yes")
	judge("idle after an upload")
}
