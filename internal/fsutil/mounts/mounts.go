// Package mounts reads this process's mount table, and touches no mounted filesystem.
package mounts

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// All lists the mounts, each with its MountPoint as a plain path.
func All() ([]*procfs.MountInfo, error) {
	mounts, err := procfs.GetMounts()
	for _, mount := range mounts {
		mount.MountPoint = Unescape(mount.MountPoint)
	}
	return mounts, err
}

// Of returns the mount through which a descriptor was opened.
func Of(fd int) (*procfs.MountInfo, error) {
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", fd))
	if err != nil {
		return nil, fmt.Errorf("finding a file's mount: %v", err) // unwrapped: it says nothing of the file
	}
	mounts, err := All()
	if err != nil {
		return nil, fmt.Errorf("finding a file's mount: %v", err)
	}
	for _, mount := range mounts {
		if strings.Contains(string(info), fmt.Sprintf("\nmnt_id:\t%d\n", mount.MountID)) {
			return mount, nil
		}
	}
	return nil, errors.New("its filesystem is no longer mounted")
}

// Unescape reads a path of the mount table or of fstab. Those write a space as \040.
func Unescape(path string) string {
	var plain strings.Builder
	for len(path) > 0 {
		if len(path) >= 4 && path[0] == '\\' {
			if code, err := strconv.ParseUint(path[1:4], 8, 8); err == nil {
				plain.WriteByte(byte(code))
				path = path[4:]
				continue
			}
		}
		plain.WriteByte(path[0])
		path = path[1:]
	}
	return plain.String()
}
