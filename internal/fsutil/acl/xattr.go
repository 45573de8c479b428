package acl

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// The kernel keeps each list in an extended attribute: a version, then tag, permissions and ID for each entry.
const (
	accessAttribute  = "system.posix_acl_access"
	defaultAttribute = "system.posix_acl_default"

	attributeVersion      = 2
	headerSize, entrySize = 4, 8
	maxAttribute          = 64 << 10
	noID                  = 1<<32 - 1
)

func attributeOf(isDefault bool) string {
	if isDefault {
		return defaultAttribute
	}
	return accessAttribute
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENODATA) || errors.Is(err, errors.ErrUnsupported)
}

// Read does not follow a symlink at the end of path.
func Read(path string, isFolder bool) (List, error) {
	list, err := read(nil, path, false)
	if err != nil || !isFolder {
		return list, err
	}
	return read(list, path, true)
}

func read(list List, path string, isDefault bool) (List, error) {
	size, err := unix.Lgetxattr(path, attributeOf(isDefault), nil)
	var data []byte
	if err == nil {
		data = make([]byte, size)
		if size, err = unix.Lgetxattr(path, attributeOf(isDefault), data); errors.Is(err, unix.ERANGE) {
			data = make([]byte, maxAttribute) // it has grown meanwhile
			size, err = unix.Lgetxattr(path, attributeOf(isDefault), data)
		}
	}
	if isAbsent(err) {
		return list, nil
	} else if err != nil {
		return nil, os.NewSyscallError("reading its ACL", err)
	}
	for rest := data[min(headerSize, size):size]; len(rest) >= entrySize; rest = rest[entrySize:] {
		e := Entry{Default: isDefault, Tag: Tag(binary.LittleEndian.Uint16(rest)), Permissions: binary.LittleEndian.Uint16(rest[2:])}
		if e.IsNamed() {
			e.ID = binary.LittleEndian.Uint32(rest[4:])
		}
		list = append(list, e)
	}
	return list, nil
}

// Set gives an open file this list in place of its own. If the list is not empty and the
// filesystem has no ACLs, the error is an errors.ErrUnsupported.
func (l List) Set(fd int, isFolder bool) error {
	err := l.set(fd, false)
	if err == nil && isFolder {
		err = l.set(fd, true)
	}
	return os.NewSyscallError("setting its ACL", err)
}

func (l List) set(fd int, isDefault bool) error {
	data := binary.LittleEndian.AppendUint32(nil, attributeVersion)
	for _, e := range l {
		if e.Default != isDefault {
			continue
		}
		if !e.IsNamed() {
			e.ID = noID
		}
		data = binary.LittleEndian.AppendUint16(data, uint16(e.Tag))
		data = binary.LittleEndian.AppendUint16(data, e.Permissions)
		data = binary.LittleEndian.AppendUint32(data, e.ID)
	}
	if len(data) > headerSize {
		return unix.Fsetxattr(fd, attributeOf(isDefault), data, 0)
	}
	if err := unix.Fremovexattr(fd, attributeOf(isDefault)); !isAbsent(err) {
		return err
	}
	return nil
}
