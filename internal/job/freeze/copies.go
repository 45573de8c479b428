package freeze

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/ui/humanize"
)

// copiesFolder holds files by their content, for as long as the image names them.
const copiesFolder = "copies"

var errNoRoom = errors.New("the disk is too full for a copy")

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// copySparse leaves holes for zeros, and returns the hash of what it read.
func copySparse(to *os.File, from io.Reader) (hash string, err error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	sum := xxhash.New()
	for offset := int64(0); ; {
		n, readErr := io.ReadFull(from, buffer[:])
		if _, _ = sum.Write(buffer[:n]); !tree.IsZero(buffer[:n]) {
			if _, err := to.WriteAt(buffer[:n], offset); err != nil {
				return "", err
			}
		}
		if offset += int64(n); errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF) {
			return formatHash(sum), to.Truncate(offset)
		} else if readErr != nil {
			return "", readErr
		}
	}
}

// keep copies an open file, and returns its hash. The copy's name is that with prefix before it.
func (f *Freezer) keep(from *os.File, prefix string) (hash string, err error) {
	draft := path.Join(copiesFolder, tree.StagingName) // which no upload takes
	if err := f.dir.MkdirAll(copiesFolder, 0o700); err != nil {
		return "", err
	}
	to, err := f.dir.OpenFile(draft, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	defer f.discard(draft)
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		hash, _, err = hashOf(to)
	} else if err = checkRoom(to, from); err == nil {
		hash, err = copySparse(to, from)
	}
	if err = errors.Join(err, to.Close()); err != nil {
		return "", err
	}
	// A copy that the image has is on the disk already, and this one is not.
	if name := path.Join(copiesFolder, prefix+hash); f.checkCopy(prefix, hash) != nil {
		err = f.dir.Rename(draft, name)
	}
	return hash, err
}

// checkRoom leaves a tenth of the disk to the job, or a GiB if that is less.
func checkRoom(to, from *os.File) error {
	var disk unix.Statfs_t
	var source unix.Stat_t
	if err := errors.Join(unix.Fstatfs(int(to.Fd()), &disk), unix.Fstat(int(from.Fd()), &source)); err != nil {
		return err
	}
	free, spare := int64(disk.Bavail)*disk.Bsize, min(int64(disk.Blocks)*disk.Bsize/10, 1<<30)
	if source.Blocks*512 > free-spare {
		return fmt.Errorf("%w (%s free)", errNoRoom, humanize.Bytes(free))
	}
	return nil
}

func (f *Freezer) openCopy(prefix, hash string) (*os.File, error) {
	return f.dir.OpenOwn(path.Join(copiesFolder, prefix+hash))
}

func (f *Freezer) checkCopy(prefix, hash string) error {
	kept, err := f.openCopy(prefix, hash)
	if err != nil {
		return errors.New("its copy is missing")
	}
	defer kept.Close()
	if found, _, err := hashOf(kept); err != nil || found != hash {
		return errors.New("its copy is damaged")
	}
	return nil
}

// sweepCopies removes those that the image does not name.
func (f *Freezer) sweepCopies() {
	needed := map[string]bool{}
	if f.image != nil {
		for _, file := range f.image.Files {
			needed[file.Hash] = true
		}
		for _, file := range f.image.Outside {
			needed[file.copyPrefix()+file.Hash] = true
		}
	}
	for name, file := range f.copied {
		if !needed[file.Hash] {
			delete(f.copied, name)
		}
	}
	for name, file := range f.seen {
		if !needed[file.copyPrefix()+file.Hash] {
			delete(f.seen, name)
		}
	}
	for _, name := range f.namesIn(copiesFolder) {
		if !needed[name] {
			f.discard(path.Join(copiesFolder, name))
		}
	}
}
