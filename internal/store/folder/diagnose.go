package folder

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/handlers/finding"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/fsutil/mounts"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

const check = "folder"

var noHardLinks = []string{"vfat", "exfat", "msdos", "fuse.gcsfuse", "fuse.s3fs", "fuse.rclone"}

// Diagnose says whether the agent could keep checkpoints in the folder, and writes nothing.
func Diagnose(ctx context.Context, at store.Location) []finding.Finding {
	return newStore(at, store.Options{}).diagnose(ctx)
}

func (s *folderStore) diagnose(ctx context.Context) (findings []finding.Finding) {
	err := s.run(ctx, func(c *call) error {
		found, err := c.judge()
		if err != nil {
			return err
		}
		return c.inCaller(func() error { findings = found; return nil })
	})
	if err == nil {
		return findings
	}
	remedy := "check the disk or the server behind it"
	switch {
	case errors.Is(err, errNotMounted):
		remedy = "mount it; nothing is written to the folder beneath"
	case errors.Is(err, store.ErrNotFound):
		remedy = "mount its disk or create the folder, or correct the URL"
	case errors.Is(err, store.ErrDenied):
		remedy = "let the agent's user write there; an NFS server with root_squash takes root for nobody"
	case errors.Is(err, unix.EROFS):
		remedy = "mount it for writing"
	case ctx.Err() != nil:
		err = errors.New("it does not answer")
	}
	return []finding.Finding{finding.Failed(check, fmt.Sprintf("%s: %v", s.path, err), remedy)}
}

func (c *call) judge() ([]finding.Finding, error) {
	folder, missing, err := c.findRoot()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if err := folder.Allows(confine.Write | confine.Enter); err != nil {
		return nil, err
	}
	if err := unix.Access(folder.Pinned(), unix.R_OK|unix.W_OK|unix.X_OK); err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", folder.Real, err)
	}
	var space unix.Statfs_t
	if err := unix.Fstatfs(folder.Fd(), &space); err != nil {
		return nil, err
	}
	mount, err := mounts.Of(folder.Fd())
	if err != nil {
		return nil, err
	}
	state := "can be written, read and pruned"
	if len(missing) > 0 {
		state = "will be created"
	}
	findings := []finding.Finding{finding.Passed(check, "%s %s (%s, %s free)", c.path, state, mount.FSType, humanize.Bytes(int64(space.Bavail)*space.Bsize))}
	const elsewhere = "use a folder on a disk that outlives the VM, or on NFS"
	switch doubt := durable.Doubt(filepath.Join(folder.Real, filepath.Join(missing...))); {
	case slices.Contains(noHardLinks, mount.FSType):
		findings[0] = finding.Failed(check, fmt.Sprintf("%s is on %s, which has no hard links", c.path, mount.FSType), elsewhere+"; give a bucket as gs://BUCKET/PREFIX")
	case space.Blocks > 0 && space.Bavail == 0:
		findings[0] = finding.Failed(check, c.path+" is on a filesystem that is full", "make room, or lower `keep`")
	case doubt != "":
		findings = append(findings, durable.Warning(check, doubt))
	case isOnBootDisk(folder):
		findings = append(findings, finding.Warned(check, c.path+" is on the boot disk, which is usually deleted with the VM", elsewhere))
	}
	if len(missing) == 0 && folder.Stat.Mode&0o002 != 0 {
		findings = append(findings, finding.Warned(check, "anyone can write to "+c.path+", and so plant a checkpoint", "run chmod o-w on it"))
	}
	return findings, nil
}
