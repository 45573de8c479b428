package record

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"spot-agent/internal/fsutil/confine"
)

// writable is what the agent needs of a folder that it keeps files in.
const writable = confine.Write | confine.Enter

// makeFolder returns a private folder of state_dir, and makes it if need be.
func makeFolder(stateDir, name string) (*confine.Path, error) {
	state, err := confine.MkdirAll(stateDir, 0o755)
	if err != nil {
		return nil, err
	}
	_ = state.Close()
	return confine.MkdirWritable(filepath.Join(stateDir, name))
}

// in names an entry of the folder, whatever has become of the folder's path.
func in(folder *confine.Path, name string) string { return folder.Pinned() + "/" + name }

func listFolder(folder *confine.Path) (names []string, err error) {
	if err := folder.Allows(confine.Read); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(folder.Pinned())
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, cause(folder.Real, err)
}

// cause puts a name that people know in the place of a pinned one.
func cause(name string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("%s: %w", name, errno)
	}
	return err
}

// openIn opens a regular file of the folder. It writes only to one of the agent's own.
func openIn(folder *confine.Path, name string, flags int) (*os.File, error) {
	path := filepath.Join(folder.Real, name)
	if flags&os.O_CREATE != 0 {
		if file, err := os.OpenFile(in(folder, name), flags|os.O_EXCL, 0o600); !errors.Is(err, os.ErrExist) {
			return file, cause(path, err)
		}
	}
	found, err := folder.Resolve(name, confine.Look)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	if found.Real != path || !found.IsRegular() || flags != os.O_RDONLY && int(found.Stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is not a regular file of this user", path)
	}
	return found.Open(flags &^ os.O_CREATE)
}

// isOwn reports whether no other user can have written the file. Only then may its
// content decide which commands run.
func isOwn(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && belongsToAgent(info) && info.Mode()&0o022 == 0
}

func belongsToAgent(info os.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func readAll(file *os.File) ([]byte, error) { return io.ReadAll(io.LimitReader(file, maxFile)) }
