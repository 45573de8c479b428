//go:build bench

package storage

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	shardCount, shardSize = 8, 32 * mib
	// linkRate caps all connections together, far below what two cores can cut and hash.
	linkRate = 64 * mib
	// saveTime is what the link needs for the shards. Then there is the most to gain, and the least to spare.
	saveTime = shardCount * shardSize * time.Second / linkRate
	// restTime is how long files lie before an upload with no ask, which would wait for more to follow new ones.
	restTime = time.Second
)

// sharded is a bench whose uploads share one link, with the files that its jobs copy.
type sharded struct {
	*bench
	shards []string
	// committed is when the store last took a manifest.
	committed atomic.Pointer[time.Time]
}

func newSharded(t *testing.T) *sharded {
	s, opts := &sharded{bench: &bench{T: t, objects: gcstest.NewLean()}}, model
	link := rate.NewLimiter(linkRate, mib)
	opts.Store = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = linkedBody{r.Body, link}
		s.objects.ServeHTTP(w, r)
		if request := gcstest.Parse(r); request.Op == gcstest.Insert && strings.HasSuffix(request.Object, format.ManifestName) {
			s.committed.Store(new(time.Now()))
		}
	})
	s.server = gcstest.Start(t, opts)
	dir := t.TempDir()
	for i := range shardCount {
		s.shards = append(s.shards, filepath.Join(dir, fmt.Sprintf("shard-%d.pt", i)))
		harness.Must(t, os.WriteFile(s.shards[i], []byte(random(i, shardSize)), 0o644))
	}
	return s
}

type linkedBody struct {
	io.ReadCloser
	link *rate.Limiter
}

func (l linkedBody) Read(p []byte) (int, error) {
	n, err := l.ReadCloser.Read(p[:min(len(p), l.link.Burst())])
	_ = l.link.WaitN(context.Background(), n)
	return n, err
}

// endings are the times to the manifest's write, and to the handler's result.
type endings struct{ commit, result times }

// add waits for the event's end, and counts from began.
func (e *endings) add(s *sharded, daemon *harness.Process, began time.Time) {
	report := daemon.Report()
	harness.WantResults(s, report, "job=ok")
	committed := s.committed.Swap(nil)
	if committed == nil || committed.Before(began) {
		s.Fatal("the store has seen no commit")
	}
	e.commit = append(e.commit, committed.Sub(began))
	e.result = append(e.result, report.NoticedAt.Add(report.Handlers[0].EndMS.Duration()).Sub(began))
}

// newRun returns a job whose small first step is in the store, and the folder for its second.
func (s *sharded) newRun(program string) (j *job, step string) {
	j = s.newJob(program, s.TempDir())
	for _, shard := range s.shards {
		earlier := filepath.Join(j.source, "step-1", filepath.Base(shard))
		harness.Must(s, os.MkdirAll(filepath.Dir(earlier), 0o755))
		harness.Must(s, os.WriteFile(earlier, []byte(shard), 0o644))
	}
	j.upload()
	return j, filepath.Join(j.source, "step-2")
}

// endRun checks that the commit holds the whole save.
func (s *sharded) endRun(j *job, step string) {
	s.checkCopy(filepath.Dir(s.shards[0]), step)
	copied := filepath.Join(s.TempDir(), "data")
	j.newVM(copied).restore(0)
	s.checkCopy(j.source, copied)
	harness.Must(s, os.RemoveAll(copied))
	harness.Must(s, os.RemoveAll(j.source))
	j.drop()
}

// apart has the job save with no agent, and then uploads what it wrote with no ask.
func (s *sharded) apart(save *times, upload *endings) {
	j, step := s.newRun(current)
	job := startCopier(s.T, step, saveTime, inPlace, s.shards...)
	settle()
	job.Signal(syscall.SIGUSR1)
	*save = append(*save, job.saved().Sub(job.asked()))
	job.Stop(syscall.SIGKILL)
	time.Sleep(restTime)
	daemon, noticed := j.preempt()
	upload.add(s, daemon, noticed)
	s.endRun(j, step)
}

// together preempts a job whose ranks each write their share of the shards.
func (s *sharded) together(e *endings, program, manner string, rankCount int) {
	j, step := s.newRun(program)
	var ranks []copier
	for share := range slices.Chunk(s.shards, shardCount/rankCount) {
		ranks = append(ranks, startCopier(s.T, step, saveTime, manner, share...))
	}
	j.configure(fmt.Sprintf("signal: USR1, process: {match: '%s'}, until: {file: %q, count: %d}",
		regexp.QuoteMeta("copy_at_signal.py "+step+" "), filepath.Join(j.source, "step-*", "shard-*.pt"), shardCount))
	daemon, _ := j.preempt()
	var asked []time.Time
	for _, rank := range ranks {
		asked = append(asked, rank.asked())
	}
	e.add(s, daemon, slices.MinFunc(asked, time.Time.Compare))
	for _, rank := range ranks {
		rank.Stop(syscall.SIGKILL)
	}
	s.endRun(j, step)
}

func TestSpeedFromAskToCommit(t *testing.T) {
	s, program := newSharded(t), releasedProgram(t)
	var save times
	var upload, agent, byRename, byRanks, released endings
	inTurn(rounds,
		func() { s.apart(&save, &upload) },
		func() { s.together(&agent, current, inPlace, 1) },
		func() { s.together(&released, program, inPlace, 1) },
	)
	// These have no target, so one run of each will do.
	s.together(&byRename, current, renamed, 1)
	s.together(&byRanks, current, inPlace, shardCount)

	longer := max(save.median(), upload.commit.median())
	ratio := func(e endings) float64 { return e.commit.median().Seconds() / longer.Seconds() }
	show := func(what string, e endings) {
		fmt.Printf("%-36s %.2f x  commit %-28s result %s\n", what, ratio(e), e.commit, e.result)
	}
	fmt.Printf("%-36s %s\n", "8 shards, the save alone", save)
	show("8 shards, the upload alone", upload)
	show("8 shards in place", agent)
	show("8 shards renamed into place", byRename)
	show("8 shards by 8 ranks at once", byRanks)
	show("the released build, in place", released)
	target.AtMost(s, "8 shards, ask to commit over the longer of save and upload", ratio(agent), 1.25, "x")
}
