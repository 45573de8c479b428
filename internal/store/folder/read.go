package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

// maxDocument is the most that Replace writes, and how much of a file decides its generation.
const maxDocument = 64 << 20

type buffer [256 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// open opens an object. A FIFO or a device could block for good, and a symlink lead anywhere.
func (e entry) open() (*os.File, fs.FileInfo, error) {
	stat, err := e.stat()
	if err != nil {
		return nil, nil, err
	} else if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return nil, nil, &fs.PathError{Op: "open", Path: e.String(), Err: errIsFolder}
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, nil, fmt.Errorf("%s is not a regular file", e)
	}
	found, err := e.in.Below(e.name, confine.Read)
	if err != nil {
		return nil, nil, err
	}
	defer found.Close()
	if !found.IsRegular() {
		return nil, nil, errVanished
	}
	file, err := found.Open(os.O_RDONLY)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat() // only the open has made NFS fetch the size
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

var errIsFolder = errors.New("a folder has that name")

// withObject calls use with the place of an object, and reports its absence as a store does.
func (s *folderStore) withObject(ctx context.Context, name string, use func(*call, entry) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	return s.run(ctx, func(c *call) error {
		return c.retry(func() error {
			folders, err := c.descend(name)
			if err != nil {
				return err
			}
			defer folders.close()
			if err = fs.ErrNotExist; folders != nil {
				err = use(c, folders.entry(name))
			}
			if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errIsFolder)) && !errors.As(err, new(callersError)) {
				return fmt.Errorf("%w (%s/%s)", store.ErrNotFound, s.path, name)
			}
			return err
		})
	})
}

// scan passes size bytes at offset to use, piece by piece.
func (c *call) scan(file *os.File, offset, size int64, use func([]byte) error) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for end := offset + size; offset < end; {
		n, err := file.ReadAt(buf[:min(int64(len(buf)), end-offset)], offset)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: %s ends before byte %d", store.ErrCorrupt, file.Name(), end)
		} else if err != nil {
			return err
		}
		if err := c.inCaller(func() error { return use(buf[:n]) }); err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}

func (s *folderStore) Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error) {
	err = s.withObject(ctx, name, func(c *call, e entry) error {
		got, at, err := c.read(e, limit)
		if left := c.inCaller(func() error { data, generation = got, at; return nil }); left != nil {
			return left
		}
		return err
	})
	return data, generation, err
}

// read makes the generation from the file itself, so that a change by hand counts as a
// write. The bytes decide; the time only tells two writes of the same bytes apart.
func (c *call) read(e entry, limit int64) (data []byte, generation int64, err error) {
	e.refresh()
	file, info, err := e.open()
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	length, fits := min(info.Size(), maxDocument), info.Size() <= limit
	if fits {
		length, data = info.Size(), make([]byte, 0, info.Size())
	}
	digest, hashed := xxhash.New(), 0
	_, _ = fmt.Fprintln(digest, info.Size(), info.ModTime().UnixNano())
	err = c.scan(file, 0, length, func(piece []byte) error {
		n, _ := digest.Write(piece[:min(len(piece), maxDocument-hashed)])
		if hashed += n; fits {
			data = append(data, piece...)
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	if generation = max(1, int64(digest.Sum64()>>1)); !fits {
		return nil, generation, fmt.Errorf("%w: more than %d bytes", store.ErrCorrupt, limit)
	}
	return data, generation, nil
}

func (s *folderStore) ReadRange(ctx context.Context, of store.Object, offset, size int64, w io.Writer) error {
	end := offset + size
	return s.withObject(ctx, of.Name, func(c *call, e entry) error {
		file, info, err := e.open()
		if isGone(err) {
			e.refresh()
			file, info, err = e.open()
		}
		if err != nil {
			return err
		}
		defer file.Close()
		if info.Size() != of.Size {
			return fmt.Errorf("%w: stored %d bytes, expected %d", store.ErrCorrupt, info.Size(), of.Size)
		}
		return c.scan(file, offset, end-offset, func(piece []byte) error {
			offset += int64(len(piece)) // another try carries on from here
			_, err := w.Write(piece)
			return err
		})
	})
}

func (s *folderStore) Verify(ctx context.Context, want store.Object) error {
	return s.withObject(ctx, want.Name, func(c *call, e entry) error { return c.verify(e, want) })
}

func (c *call) verify(e entry, want store.Object) error {
	e.refresh()
	file, info, err := e.open()
	if err != nil {
		return err
	}
	defer file.Close()
	got := store.Object{Size: info.Size()}
	if got.Size != want.Size {
		return fmt.Errorf("%w: stored %d bytes, expected %d", store.ErrCorrupt, got.Size, want.Size)
	}
	if err := c.scan(file, 0, got.Size, func(piece []byte) error { got.CRC = got.CRC.Update(piece); return nil }); err != nil {
		return err
	}
	return compare(got, want)
}

func compare(got, want store.Object) error {
	if got.Size != want.Size || got.CRC != want.CRC {
		return fmt.Errorf("%w: %d bytes with %s, expected %d with %s", store.ErrCorrupt, got.Size, got.CRC, want.Size, want.CRC)
	}
	return nil
}
