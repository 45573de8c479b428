package index

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"spot-agent/internal/checkpoint/format"
)

// Gzip unpacks a thousandfold, so the limits on a tree would let a tiny index fill the memory.
// Each line is therefore weighed before it is decoded, and an index may weigh only so many times
// its stored size. A weight is about the bytes that the line takes once it is decoded.
const (
	lineWeight, valueWeight = 192, 16

	freeWeight = 16 << 20
	// A writer pads an index that is too small for its weight.
	maxGrowth = 32
	// Version 1 did not. Even empty files of one mtime stay below this, with paths of up to 400 bytes.
	maxGrowthV1 = 192
)

func weigh(line []byte) int64 {
	return int64(lineWeight + len(line) + valueWeight*bytes.Count(line, []byte{','}))
}

// textReader unpacks lines. Its errors are a format.ErrDamaged, or io.EOF.
type textReader struct {
	stored               []byte
	lines                *bufio.Scanner
	growth, weight, size int64
}

func newTextReader(stored []byte, growth int64) (*textReader, error) {
	text, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil, format.Damaged(fmt.Errorf("it is not gzipped: %w", err))
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	return &textReader{stored: stored, lines: lines, growth: growth}, nil
}

// next returns a line, which the next call overwrites.
func (t *textReader) next() ([]byte, error) {
	switch more := t.lines.Scan(); {
	case errors.Is(t.lines.Err(), bufio.ErrTooLong):
		return nil, format.Damaged(fmt.Errorf("a line of more than %d MiB", maxLine>>20))
	case t.lines.Err() != nil:
		return nil, format.Damaged(t.lines.Err())
	case !more:
		return nil, io.EOF
	}
	line := t.lines.Bytes()
	if t.size += int64(len(line) + 1); t.size > maxText {
		return nil, format.Damaged(fmt.Errorf("more than %d MiB of text", maxText>>20))
	}
	t.weight += weigh(line)
	return line, t.checkRoom(0)
}

// checkRoom says whether the index could have so much more weight.
func (t *textReader) checkRoom(more int64) error {
	if most := freeWeight + t.growth*int64(len(t.stored)); t.weight+more > most {
		return format.Damaged(fmt.Errorf("it unpacks to more than %d MiB, the limit for an index of %d bytes", most>>20, len(t.stored)))
	}
	return nil
}

// compress collects the lines that write makes, as text or from values.
func compress(write func(text io.Writer, lines *json.Encoder) error) ([]byte, error) {
	var out bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // fails only for a bad level
	text := &textWriter{to: zipper}
	lines := json.NewEncoder(text)
	lines.SetEscapeHTML(false)
	err := write(text, lines)
	for err == nil && freeWeight+maxGrowth*int64(out.Len()) < text.weight {
		err = zipper.Flush() // adds a few bytes that unpack to nothing
	}
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	if out.Len() > MaxSize {
		return nil, fmt.Errorf("the index is larger than %d MiB", MaxSize>>20)
	}
	return out.Bytes(), nil
}

// textWriter gets one line in each Write.
type textWriter struct {
	to           io.Writer
	weight, size int64
}

func (t *textWriter) Write(line []byte) (int, error) {
	if t.size += int64(len(line)); len(line) >= maxLine || t.size > maxText {
		return 0, fmt.Errorf("the index would have more than %d MiB of text, or %d MiB in a line", maxText>>20, maxLine>>20)
	}
	t.weight += weigh(line)
	return t.to.Write(line)
}
