package archive

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// IsBeingRestored reports whether any process holds the lock that a restore of Path takes.
func (a *Archive) IsBeingRestored() bool {
	p, err := a.findPlace()
	if err != nil {
		return false
	}
	defer p.close()
	if p.lock, err = p.dir.Open(os.O_RDONLY); err != nil {
		return false
	}
	return errors.Is(unix.Flock(int(p.lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Standing returns what would set an upload aside until a restore has run, or nil. It changes nothing.
func (a *Archive) Standing(ctx context.Context) (*Setback, error) {
	_, head, err := a.openHead(ctx)
	if err != nil || head.Latest() == nil {
		return nil, err
	}
	local, err := tree.Scan(ctx, a.Path, a.excluder())
	if err == nil {
		local.Close()
	} else if confine.UnlessGone(err) != nil {
		return nil, err
	}
	s := a.adopt(ctx, a.recall(local))
	s.catchUp(head.Manifest)
	return a.standing(&s, head.Manifest, local), nil
}

// isBesideRestore reports whether a restore is running, or has noted something since the upload read the
// state. The lock is tried first, because a restore makes its last note before it lets go.
func (u *upload) isBesideRestore() bool {
	return u.IsBeingRestored() || u.readState().Revision > u.state.Revision
}
