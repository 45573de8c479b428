package timeline

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"spot-agent/event"
)

const frameInterval = 60 * time.Millisecond

// View shows one event: live and in colour on a terminal, and once, plain,
// anywhere else.
type View struct {
	out    io.Writer
	style  style
	height int // zero if out is no terminal

	mu     sync.Mutex
	report *event.Report
	// drawn counts the lines that the next frame replaces.
	drawn int
	frame *time.Timer
}

// NewView returns a view that has drawn nothing yet.
func NewView(out io.Writer) *View {
	v := &View{out: out, style: style{width: 80}}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil {
			if width == 0 {
				width, height = 80, 24 // a serial console
			}
			v.style, v.height = style{width, os.Getenv("NO_COLOR") == ""}, height
		}
	}
	return v
}

// Print draws a report once.
func Print(out io.Writer, report *event.Report) {
	view := NewView(out)
	view.report = report
	view.Close()
}

// Update takes the event's latest state.
func (v *View) Update(report *event.Report) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.report = report
	// Only a chart that fits the screen can be drawn over.
	if v.frame == nil && len(report.Handlers)+3 <= v.height && v.style.width >= 60 {
		v.frame = time.AfterFunc(0, v.drawFrame)
	}
}

func (v *View) drawFrame() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.report != nil {
		v.replace(newDrawing(v.report, v.style).chart())
		v.frame.Reset(frameInterval)
	}
}

// Close draws the last state, with its notes.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.report != nil {
		d := newDrawing(v.report, v.style)
		v.replace(append(append(d.chart(), ""), d.notes()...))
		v.report = nil
	}
}

func (v *View) replace(lines []string) {
	erase := ""
	if v.drawn > 0 {
		erase = fmt.Sprintf("\r\x1b[%dA\x1b[J", v.drawn)
	}
	fmt.Fprintln(v.out, erase+strings.Join(lines, "\n"))
	v.drawn = len(lines)
}

// Shares reports whether what goes to other would land amid the live chart.
func (v *View) Shares(other io.Writer) bool {
	file, ok := other.(*os.File)
	return ok && v.height > 0 && term.IsTerminal(int(file.Fd()))
}
