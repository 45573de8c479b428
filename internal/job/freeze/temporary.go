package freeze

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"spot-agent/internal/job/jobdir"
)

const modeBits = fs.ModePerm | fs.ModeSticky | fs.ModeSetgid

// packPrivate puts the job's /tmp and /dev/shm into an image.
func (f *Freezer) packPrivate(draft *jobdir.Dir) error {
	for folder, name := range private {
		out, err := draft.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
		if err == nil {
			err = errors.Join(f.pack(folder, out), out.Close())
		}
		if err != nil {
			return fmt.Errorf("saving the job's %s: %w", folder, err)
		}
	}
	return nil
}

func (f *Freezer) pack(folder string, out io.Writer) error {
	archive, firstNames := tar.NewWriter(out), map[uint64]string{}
	// The job stands still, and no other process has these mounts.
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == folder || entry.Type() == fs.ModeSocket: // criu makes a socket again
			return err
		case f.isShown(path) && entry.IsDir():
			return fs.SkipDir
		case f.isShown(path):
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target, _ := os.Readlink(path)
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		header.Name, header.Format = path[len(folder)+1:], tar.FormatPAX
		// criu finds a semaphore that was deleted by a second name that it has given it.
		if inode := info.Sys().(*syscall.Stat_t).Ino; header.Typeflag == tar.TypeReg && firstNames[inode] != "" {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, firstNames[inode], 0
		} else {
			firstNames[inode] = header.Name
		}
		if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
			return err
		}
		content, err := os.Open(path)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(archive, content)
		return err
	})
	return errors.Join(err, archive.Close())
}

func (f *Freezer) unpackPrivate() error {
	for folder, name := range private {
		in, err := f.dir.Open(filepath.Join(jobdir.Image, name))
		if err == nil {
			err = errors.Join(unpack(in, folder), in.Close())
		}
		if err != nil {
			return fmt.Errorf("bringing back the job's %s: %w", folder, err)
		}
	}
	return nil
}

func unpack(in io.Reader, folder string) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	for archive := tar.NewReader(in); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch header.Typeflag {
		case tar.TypeDir:
			err = root.MkdirAll(header.Name, 0o700)
		case tar.TypeSymlink:
			err = root.Symlink(header.Linkname, header.Name)
		case tar.TypeLink:
			err = root.Link(header.Linkname, header.Name)
		case tar.TypeFifo:
			err = makePipe(root, header.Name)
		default:
			err = create(root, header.Name, archive)
		}
		if err == nil {
			err = root.Lchown(header.Name, header.Uid, header.Gid)
		}
		if err == nil && header.Typeflag != tar.TypeSymlink {
			err = errors.Join(root.Chmod(header.Name, header.FileInfo().Mode()&modeBits), root.Chtimes(header.Name, header.ModTime, header.ModTime))
		}
		if err != nil {
			return err
		}
	}
}

func create(root *os.Root, name string, content io.Reader) error {
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = copySparse(out, content)
	return errors.Join(err, out.Close())
}

func makePipe(root *os.Root, name string) error {
	folder, err := root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Mkfifoat(int(folder.Fd()), filepath.Base(name), 0o600)
}

// LeftInTmp returns the folder that was the job's /tmp, if files are left in it.
func (f *Freezer) LeftInTmp() (folder string) {
	_ = filepath.WalkDir("/tmp", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && f.isShown(path) && entry.IsDir() {
			return fs.SkipDir
		} else if err == nil && entry.Type().IsRegular() && !f.isShown(path) {
			folder = filepath.Join(f.Scratch, "tmp")
			return fs.SkipAll
		}
		return nil
	})
	return folder
}
