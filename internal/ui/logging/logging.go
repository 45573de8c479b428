// Package logging sets up a logrus logger that never makes its caller wait.
package logging

import (
	"fmt"
	"io"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/async"
)

const (
	// backlog is how many lines wait for a blocked reader before any is dropped.
	backlog    = 4096
	timeFormat = "2006-01-02T15:04:05.000Z07:00"
)

// Sink writes one line. It may block.
type Sink func(*logrus.Entry)

// Logger formats and writes on a goroutine of its own.
type Logger struct {
	*logrus.Logger
	queue   *async.Queue[*logrus.Entry]
	dropped atomic.Int64
}

// Writer returns a sink that writes format, "text" or "json", to out.
func Writer(out io.Writer, format string) (Sink, error) {
	var formatter logrus.Formatter
	switch strings.ToLower(format) {
	case "text":
		formatter = &logrus.TextFormatter{FullTimestamp: true, TimestampFormat: timeFormat}
	case "json":
		formatter = &logrus.JSONFormatter{TimestampFormat: timeFormat}
	default:
		return nil, fmt.Errorf("unknown log format %q: use text or json", format)
	}
	// The text formatter looks at the logger's output to choose colours.
	shown := &logrus.Logger{Out: out}
	return func(entry *logrus.Entry) {
		entry.Logger = shown
		if line, err := formatter.Format(entry); err == nil {
			_, _ = out.Write(line)
		}
	}, nil
}

// New returns a logger that passes lines of level and above to sink.
func New(sink Sink, level logrus.Level) *Logger {
	l := &Logger{Logger: logrus.New()}
	l.queue = async.New(backlog, func(entries []*logrus.Entry) {
		for _, entry := range entries {
			sink(entry)
		}
		if dropped := l.dropped.Swap(0); dropped > 0 {
			// Not through the queue, which may still be full.
			sink(&logrus.Entry{Time: time.Now(), Level: logrus.WarnLevel, Message: "the log was blocked, and lines were dropped", Data: logrus.Fields{"lines": dropped}})
		}
	})
	l.SetLevel(level)
	l.SetOutput(io.Discard)
	l.SetFormatter(enqueue{l})
	return l
}

// Discard returns a logger whose lines go nowhere.
func Discard() *Logger { return New(func(*logrus.Entry) {}, logrus.PanicLevel) }

// Flush waits for up to limit for the lines so far to be written.
func (l *Logger) Flush(limit time.Duration) { l.queue.Flush(limit) }

// enqueue takes the formatter's place.
type enqueue struct{ logger *Logger }

func (e enqueue) Format(entry *logrus.Entry) ([]byte, error) {
	if !e.logger.queue.Push(&logrus.Entry{Time: entry.Time, Level: entry.Level, Message: entry.Message, Data: maps.Clone(entry.Data)}) {
		e.logger.dropped.Add(1)
	}
	return nil, nil
}
