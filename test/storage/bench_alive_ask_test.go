//go:build bench

package storage

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const askRounds = 5

// timeToAsk is from the flip of the key to the job's receipt of the signal. With toTheEnd, the event has to end well too.
func timeToAsk(b *bench, program, source, evidence string, toTheEnd bool) time.Duration {
	j := b.newJob(program, source)
	defer j.drop()
	job := startCopier(b.T, source, 0, inPlace, filepath.Join(largeFile(b, smallSize), largeName))
	defer job.Stop(syscall.SIGKILL)
	j.configure(fmt.Sprintf("%s, until: {file: %q}", j.askOf(job), evidence))
	daemon, noticed := j.preempt()
	defer daemon.Stop(syscall.SIGKILL)
	harness.Eventually(b, "the ask", func() bool { return daemon.Exited() || job.hasLine(1) })
	if !job.hasLine(1) {
		b.Fatal("the agent has ended with no ask")
	}
	if job.saved(); toTheEnd {
		harness.WantResults(b, daemon.Report(), "job=ok")
	}
	return job.asked().Sub(noticed)
}

func TestSpeedFromNoticeToAsk(t *testing.T) {
	// The job's own file makes up the count. With one more, the released build would refuse the folder as evidence.
	b, program, source := newBench(t), releasedProgram(t), smallFiles(t, manyCount-1)
	for _, c := range []struct{ name, evidence string }{{"a file", filepath.Join(source, largeName)}, {"the folder", source}} {
		var agent, released times
		inTurn(askRounds,
			func() { agent = append(agent, timeToAsk(b, current, source, c.evidence, len(agent) == askRounds-1)) },
			func() { released = append(released, timeToAsk(b, program, source, c.evidence, false)) },
		)
		what := "100,000 files, until names " + c.name
		fmt.Printf("%-40s %s\n%-40s %s\n", what, agent, "the released build", released)
		target.AtMost(b, what+", notice to ask", milliseconds(agent.median()), 50, "ms")
	}
}
