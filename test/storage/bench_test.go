//go:build bench

package storage

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	// rounds is how many runs make a median.
	rounds      = 3
	smallSize   = 4 << 10
	memoryLimit = 256 * mib
	// current is the program of a job that runs the build under test.
	current = ""
)

// The service as the benchmarks model it.
var model = gcstest.Options{Rate: 25 * mib, Latency: 20 * time.Millisecond, WriteInterval: time.Second, WritesPerSecond: 1000}

// cost is what one run of a program took.
type cost struct {
	wall, cpu time.Duration
	// peak is the most memory that the program held.
	peak int64
	// stored is all that the store took in, with the framing of each upload
	// and whatever was deleted again. So it is never less than what stays.
	stored int64
}

// costs are those of several runs of one thing.
type costs []cost

// median takes each figure's own median.
func (runs costs) median() cost {
	return cost{
		wall:   median(runs, func(c cost) time.Duration { return c.wall }),
		cpu:    median(runs, func(c cost) time.Duration { return c.cpu }),
		peak:   median(runs, func(c cost) int64 { return c.peak }),
		stored: median(runs, func(c cost) int64 { return c.stored }),
	}
}

// worst is the highest of a figure that every run must keep within its limit.
func (runs costs) worst(figure func(cost) int64) float64 {
	return float64(slices.Max(collect(runs, figure)))
}

func peak(c cost) int64   { return c.peak }
func stored(c cost) int64 { return c.stored }

func median[N ~int64](runs costs, figure func(cost) N) N {
	return slices.Sorted(slices.Values(collect(runs, figure)))[len(runs)/2]
}

func collect[N any](runs costs, figure func(cost) N) (figures []N) {
	for _, c := range runs {
		figures = append(figures, figure(c))
	}
	return figures
}

// print shows the medians, and each run's time so that the noise can be seen.
func (runs costs) print(what string) {
	c := runs.median()
	fmt.Printf("%-36s %6.2f s %5.2f  CPU %5.2f s  peak %4d MiB  stored %7.1f MiB\n", what, c.wall.Seconds(),
		collect(runs, func(c cost) float64 { return c.wall.Seconds() }), c.cpu.Seconds(), c.peak/mib, float64(c.stored)/mib)
}

func timeRatio(a, b costs) float64 { return a.median().wall.Seconds() / b.median().wall.Seconds() }

// bench is one modelled server, which all contenders in a test share.
type bench struct {
	*testing.T
	server   *gcstest.Server
	objects  *gcstest.Lean
	restic   *resticStore
	received atomic.Int64
	jobs     int
}

func newBench(t *testing.T) *bench {
	b, opts := &bench{T: t, objects: gcstest.NewLean(), restic: &resticStore{}}, model
	opts.Store = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = countedBody{r.Body, &b.received}
		if strings.HasPrefix(r.URL.Path, resticRoot) {
			b.restic.ServeHTTP(w, r)
		} else {
			b.objects.ServeHTTP(w, r)
		}
	})
	b.server = gcstest.Start(t, opts)
	return b
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (c countedBody) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.total.Add(int64(n))
	return n, err
}

// measure runs a program under GNU time. A child of this process would inherit its peak memory.
func (b *bench) measure(cmd *exec.Cmd) cost {
	b.Helper()
	report := filepath.Join(b.TempDir(), "peak")
	timed := exec.Command("time", append([]string{"-f", "%M", "-o", report}, cmd.Args...)...)
	timed.Dir, timed.Env = cmd.Dir, cmd.Env
	// No run pays for the dirty pages or the garbage of the one before.
	syscall.Sync()
	runtime.GC()
	before, began := b.received.Load(), time.Now()
	output, err := timed.CombinedOutput()
	wall := time.Since(began)
	if err != nil {
		b.Fatalf("%v: %v\n%.3000s", cmd.Args, err, output)
	}
	text, err := os.ReadFile(report)
	harness.Must(b, err)
	kib, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	harness.Must(b, err)
	cpu := timed.ProcessState.UserTime() + timed.ProcessState.SystemTime()
	return cost{wall: wall, cpu: cpu, peak: kib << 10, stored: b.received.Load() - before}
}

// baseline prepares another tool. It inherits no credentials, proxy or settings, and
// its Google clients are pointed at the server.
func (b *bench) baseline(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(b.server.Env(), "PATH="+os.Getenv("PATH"), "HOME="+b.TempDir())
	return cmd
}

// inTurn runs each contender once a round. Each round starts with another one.
func inTurn(rounds int, contenders ...func()) {
	for round := range rounds {
		for i := range contenders {
			contenders[(round+i)%len(contenders)]()
		}
	}
}

// job is a VM that uploads the folder source to a prefix of its own.
type job struct {
	b                       *bench
	sender                  vm
	program, source, prefix string
	uploaded                time.Time
}

func (b *bench) newJob(program, source string) *job {
	b.jobs++
	j := &job{b: b, program: program, source: source, prefix: fmt.Sprint("job-", b.jobs, "/")}
	j.sender = j.newVM(source)
	return j
}

// newVM writes a config that the released build reads too.
func (j *job) newVM(path string) vm {
	v := newVM(j.b.T, j.b.server, upload)
	v.Program = j.program
	v.Configure(fmt.Sprintf("budget: 10m\nhandlers:\n- {name: job, type: checkpoint, path: %q, restore: true, upload: gs://%s/%s}",
		path, gcstest.Bucket, j.prefix))
	return v
}

func (j *job) upload() cost {
	// Sooner than this, the server would refuse the manifest. No real job saves so often.
	time.Sleep(time.Until(j.uploaded.Add(model.WriteInterval)))
	defer func() { j.uploaded = time.Now() }()
	return j.b.measure(j.sender.Agent("rehearse", "--yes"))
}

// restore brings the latest checkpoint to a new VM, and compares it with the source.
func (j *job) restore() cost {
	copied := filepath.Join(j.b.TempDir(), "data")
	c := j.b.measure(j.newVM(copied).Agent("restore"))
	j.b.checkCopy(j.source, copied)
	return c
}

// drop frees the server's memory.
func (j *job) drop() { j.b.objects.Drop(j.prefix) }

// trips are the costs of first uploads and of their restores.
type trips struct{ up, down costs }

// add uploads source to a new prefix, and restores it.
func (t *trips) add(b *bench, program, source string) {
	j := b.newJob(program, source)
	defer j.drop()
	t.up = append(t.up, j.upload())
	t.down = append(t.down, j.restore())
}

func (t *trips) print(what string) {
	t.up.print(what + ", up")
	t.down.print(what + ", down")
}

// checkCopy compares two trees byte for byte, and then deletes the large files of the
// copy. Small ones stay until the test ends: for half a minute after many are
// deleted, ext4 is slow to create more, which would count against the next run.
func (b *bench) checkCopy(source, copied string) {
	if output, err := exec.Command("diff", "-rq", source, copied).CombinedOutput(); err != nil {
		b.Fatalf("%s and %s differ: %v\n%.500s", source, copied, err, output)
	}
	harness.Must(b, os.RemoveAll(filepath.Join(copied, largeName)))
}

func (b *bench) judgePeak(what string, runs costs) {
	target.Below(b, what+", peak memory", runs.worst(peak)/mib, memoryLimit/mib, "MiB")
}

const largeName = "model.pt"

// noise is an endless stream that neither compresses nor repeats.
func noise(seed any) *rand.ChaCha8 { return rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))) }

// writeLarge replaces the one large file in dir by a new one, as a job's save does.
func writeLarge(t testing.TB, dir string, content io.Reader) {
	file, err := os.Create(filepath.Join(dir, "saving"))
	harness.Must(t, err)
	_, err = io.Copy(file, content)
	harness.Must(t, err)
	harness.Must(t, file.Close())
	harness.Must(t, os.Rename(file.Name(), filepath.Join(dir, largeName)))
}

// largeFile returns a folder with one file.
func largeFile(t testing.TB, size int64) string {
	dir := t.TempDir()
	writeLarge(t, dir, io.LimitReader(noise("large"), size))
	return dir
}

func smallName(i int) string { return fmt.Sprintf("%03d/%06d.bin", i/100, i) }

// smallFiles returns a folder of count files that all differ, a hundred to a subfolder.
func smallFiles(t testing.TB, count int) string {
	dir := t.TempDir()
	for i := range count {
		path := filepath.Join(dir, smallName(i))
		harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		harness.Must(t, os.WriteFile(path, []byte(random(i, smallSize)), 0o644))
	}
	return dir
}
