package spawn

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/redact"
)

// Limits on what is kept of one handler's output.
const (
	maxLines   = 200
	maxLine    = 1 << 10
	tailLength = 2 << 10
	// maxPipe is the most that a pipe holds, by Linux's default.
	maxPipe = 1 << 20
)

// Output passes a command's first lines on and keeps its last bytes.
type Output struct {
	// Line, if set, gets each line, made printable. It must not block.
	Line func(string)
	// Secrets are left out of all that Output gives.
	Secrets redact.Secrets

	mu      sync.Mutex
	lines   int
	partial []byte
	tail    []byte
}

// Write never fails.
func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	margin := o.Secrets.Margin()
	o.tail = append(o.tail, data[max(0, len(data)-tailLength-margin):]...)
	o.tail = o.tail[:copy(o.tail, o.tail[max(0, len(o.tail)-tailLength-margin):])]
	for rest := data; len(rest) > 0 && o.Line != nil && o.lines <= maxLines; {
		line, after, complete := bytes.Cut(rest, []byte("\n"))
		o.partial = append(o.partial, line[:min(len(line), maxLine+margin-len(o.partial))]...)
		if rest = after; complete {
			o.passLine()
		}
	}
	return len(data), nil
}

func (o *Output) passLine() {
	if o.lines++; o.lines > maxLines {
		o.Line("(further output is not logged)")
	} else {
		line := o.Secrets.Excerpt(o.partial, 0, min(len(o.partial), maxLine))
		o.Line(humanize.Line(strings.TrimRight(line, "\r")))
	}
	o.partial = o.partial[:0]
}

func (o *Output) endLine() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.partial) > 0 {
		o.passLine()
	}
}

// Tail returns the end of the output.
func (o *Output) Tail() string { return o.tailWithout(o.Secrets) }

// Matches tests the end of the output as it was printed, secrets and all.
func (o *Output) Matches(pattern *regexp.Regexp) bool {
	return pattern.MatchString(o.tailWithout(redact.Secrets{}))
}

func (o *Output) tailWithout(secrets redact.Secrets) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	tail := secrets.Excerpt(o.tail, max(0, len(o.tail)-tailLength), len(o.tail))
	// A mark can be longer than its secret.
	return strings.TrimSpace(strings.ToValidUTF8(tail[max(0, len(tail)-tailLength):], "\uFFFD"))
}

// LastLine returns the line that most often explains a failure.
func (o *Output) LastLine() string {
	tail := o.Tail()
	return humanize.Shorten(humanize.Line(tail[strings.LastIndexAny(tail, "\r\n")+1:]), 200)
}

// drain takes what is in the pipe now, and reports whether all writers are gone.
func (o *Output) drain(pipe *os.File) (closed bool) {
	_ = pipe.SetReadDeadline(time.Time{})
	raw, err := pipe.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Read(func(fd uintptr) bool {
		buffer := make([]byte, 4<<10)
		for total := 0; total < maxPipe; {
			n, err := syscall.Read(int(fd), buffer)
			if n <= 0 {
				closed = err == nil
				break
			}
			total += n
			_, _ = o.Write(buffer[:n])
		}
		return true
	})
	return closed
}

// discard hands the pipe of a service that was left behind to a cat process,
// which outlives the agent. With no reader, its next line would kill the service.
func discard(pipe *os.File) {
	_ = syscall.SetNonblock(int(pipe.Fd()), false) // or cat would exit at the first empty read
	cat := exec.Command("cat")
	cat.Stdin, cat.Dir, cat.SysProcAttr = pipe, "/", &syscall.SysProcAttr{Setsid: true}
	err := startUnshielded(cat)
	go func() {
		defer pipe.Close()
		if err != nil || cat.Wait() != nil {
			_, _ = io.Copy(io.Discard, pipe)
		}
	}()
}
