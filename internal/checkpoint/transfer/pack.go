package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// pack is a plan for an object: its bytes are still in the files.
type pack struct {
	index.Pack
	place  int32 // in the Stock
	pieces []piece
}

// piece is a block in its file. Its Check shows the second reading to be the first. The
// pack's CRC32C cannot: all pages that end in their own CRC32C have the same one.
type piece struct {
	file *tree.Version
	tree.Part
}

// packBody reads a pack from its files. It must be read in order, and may be started over.
type packBody struct {
	pieces []piece
	flight *flight

	mu       sync.Mutex
	cursor   tree.Cursor
	position int64
	current  int           // the piece at position
	within   int64         // how much of it has been read
	check    xxhash.Digest // of that much
	file     *os.File
	fileOf   *tree.Version
	done     func()
	failure  error
	closed   bool
}

func (b *packBody) ReadAt(p []byte, offset int64) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if offset == 0 {
		b.position, b.current, b.within = 0, 0, 0
		b.check.Reset()
	}
	if b.closed || offset != b.position {
		return 0, errors.New("a pack was read out of turn")
	}
	for n < len(p) && b.current < len(b.pieces) {
		data := p[n:min(int64(len(p)), int64(n)+b.pieces[b.current].Size-b.within)]
		if b.failure = b.read(data); b.failure != nil {
			return 0, b.failure
		}
		n += len(data)
	}
	b.position += int64(n)
	if b.flight.reach(b.position); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// read fills data from the current piece.
func (b *packBody) read(data []byte) (err error) {
	piece := &b.pieces[b.current]
	if b.fileOf != piece.file {
		b.closeFile()
		if b.file, b.done, err = piece.file.Open(&b.cursor); err != nil {
			return err
		}
		b.fileOf = piece.file
	}
	if _, err := b.file.ReadAt(data, piece.Offset+b.within); err != nil {
		return explainRead(piece.file, b.file, err) // which is never an EOF, as if of the pack
	}
	_, _ = b.check.Write(data) // never fails
	if b.within += int64(len(data)); b.within < piece.Size {
		return nil
	} else if b.check.Sum64() != piece.Check {
		return piece.file.Tree.Changed(piece.file.Entry)
	}
	b.current, b.within = b.current+1, 0
	b.check.Reset()
	return nil
}

func (b *packBody) closeFile() {
	if b.fileOf != nil {
		b.done()
	}
	b.fileOf = nil
}

// explain names the file in the store's error.
func (b *packBody) explain(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil {
		return b.failure
	}
	return fmt.Errorf("%s: %w", b.flight.files, err)
}

func (b *packBody) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.closeFile()
	b.cursor.Close()
	b.flight.land()
}
