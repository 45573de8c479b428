package restore

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"spot-agent/internal/ui/humanize"
)

const (
	frameInterval = 100 * time.Millisecond
	barWidth      = 20
	eraseLine     = "\r\x1b[K"
)

// Bar draws a restore's progress on a terminal, and nothing anywhere else.
type Bar struct {
	out   io.Writer
	label string
	width int // zero if out is no terminal

	mu           sync.Mutex
	began, drawn time.Time
}

// NewBar returns a bar that has drawn nothing yet.
func NewBar(out io.Writer, label string) *Bar {
	b := &Bar{out: out, label: label, began: time.Now()}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			if b.width = width; width == 0 {
				b.width = 80 // a serial console
			}
		}
	}
	return b
}

// Update is safe for concurrent use. A slow terminal holds up one caller only.
func (b *Bar) Update(done, total int64) {
	if b.width == 0 || total == 0 || !b.mu.TryLock() {
		return
	}
	defer b.mu.Unlock()
	if time.Since(b.drawn) < frameInterval {
		return
	}
	b.drawn = time.Now()
	share := min(float64(done)/float64(total), 1)
	line := fmt.Sprintf("%s [%-*s] %3.0f%%  %s of %s  %s", humanize.Shorten(b.label, 16), barWidth, strings.Repeat("#", int(share*barWidth)),
		100*share, humanize.Bytes(done), humanize.Bytes(total), humanize.Rate(done, time.Since(b.began)))
	fmt.Fprint(b.out, eraseLine+humanize.Shorten(line, b.width-1))
}

// Close takes the bar off the screen.
func (b *Bar) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.drawn.IsZero() {
		fmt.Fprint(b.out, eraseLine)
	}
}
