// Package mounts reads this process's mount table, and touches no mounted filesystem.
package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// Visible is All without the mounts that another one covers, to which no path leads.
func Visible() ([]*procfs.MountInfo, error) {
	mounts, err := All()
	type place struct {
		parent int
		point  string
	}
	byID, taken := map[int]*procfs.MountInfo{}, map[place]bool{}
	for _, mount := range mounts {
		if mount.MountPoint != "/" { // a path starts at the process's root, whatever is mounted on that
			byID[mount.MountID], taken[place{mount.ParentID, mount.MountPoint}] = mount, true
		}
	}
	return slices.DeleteFunc(mounts, func(mount *procfs.MountInfo) bool {
		covered := taken[place{mount.MountID, mount.MountPoint}]
		// A table that was read while it changed can have a loop of parents.
		for left := len(byID); mount != nil && left > 0; mount, left = byID[mount.ParentID], left-1 {
			for above := filepath.Dir(mount.MountPoint); len(above) > 1; above = filepath.Dir(above) {
				covered = covered || taken[place{mount.ParentID, above}]
			}
		}
		return covered
	}), err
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
