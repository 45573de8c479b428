package folder

// A conditional write needs the check and the write to be one step, and a filesystem
// has no such call. A plain lock would not do: whoever breaks a dead writer's lock cannot
// know that it is not just stalled, and about to rename. So here the lock is the draft.
//
//  1. A writer puts its draft, under a random name, into a folder of its own.
//  2. It renames that folder to the lock's name. The server allows that only if the
//     lock is absent or empty, so the lock never holds two drafts.
//  3. It reads the document, and compares the generation.
//  4. It renames the draft over the document. That also empties, and so frees, the lock.
//
// Anyone may break the lock at any time, by moving the draft out. Step 4 then fails, and
// its writer starts again. So if step 4 succeeds, nobody has written since step 2.
// Timers decide only how soon a lock is broken.

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

const (
	// A holder has this long for a read and a rename. Each try doubles what a writer
	// allows, so that slow writers do not break each other's locks for ever.
	firstLockWait, longestLockWait = 200 * time.Millisecond, 10 * time.Second
	maxHolders                     = 100
	// A lock also looks empty if its holder has just left, but not this often in a row.
	maxEmptyLooks = 20
)

func lockOf(scratch *confine.Path, name string) entry {
	return entry{scratch, fmt.Sprintf("%slock-%.16x", draftPrefix, sha256.Sum256([]byte(name)))}
}

func (s *folderStore) Replace(ctx context.Context, name string, document []byte, generation int64) error {
	if len(document) > maxDocument {
		return fmt.Errorf("%s would be larger than %d bytes", name, maxDocument)
	}
	wait := firstLockWait / 2
	return s.write(ctx, name, privateFolder, func(w *writer) error {
		wait = min(2*wait, longestLockWait)
		return w.replace(document, generation, wait)
	})
}

func (w *writer) replace(document []byte, generation int64, wait time.Duration) error {
	root, claim, lock := w.folders[0].Stat, newDraft(w.scratch), lockOf(w.scratch, w.name)
	defer w.discard(claim)
	own, err := w.draftFolder(claim, privateFolder(root))
	if err != nil {
		return err
	}
	defer own.Close()
	draft := newDraft(own)
	defer w.disk.unlink(lock, unix.AT_REMOVEDIR) //nolint:errcheck // it stays if another writer has it
	defer w.discard(draft)
	var want store.Object
	if err := w.inCaller(func() error { want = store.Describe(w.name, document); return nil }); err != nil {
		return err
	}
	if err := w.writeDraft(draft, want, bytes.NewReader(document), privateFile(root), time.Now()); err != nil {
		return err
	}
	next, err := w.generationAt(draft)
	if err != nil {
		return err
	} else if next == 0 {
		return errVanished
	}
	target, err := w.target()
	if err != nil {
		return err
	}
	if err := w.acquire(lock, claim, wait); err != nil {
		return err
	}
	if current, err := w.generationAt(target); err != nil {
		return err
	} else if current != generation {
		return store.ErrConflict
	}
	if err := w.ctx.Err(); err != nil {
		return err
	}
	if generation == 0 {
		err = w.link(draft, target) // so that even a cached absence can do no harm
	} else {
		err = w.disk.rename(draft, target, 0)
	}
	if err == nil {
		return nil
	}
	// A request that NFS sent twice fails, though it was carried out.
	if current, _ := w.generationAt(target); current == next {
		return nil
	} else if isOccupied(err) {
		return store.ErrConflict
	}
	return err
}

// generationAt asks the server, and is 0 if there is no such file.
func (c *call) generationAt(e entry) (int64, error) {
	_, generation, err := c.read(e, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if generation != 0 {
		return generation, nil
	}
	return 0, err
}

// acquire makes claim the lock. It breaks a lock that one holder has had for wait.
func (w *writer) acquire(lock, claim entry, wait time.Duration) error {
	backoff := async.NewBackoff(time.Millisecond, 20*time.Millisecond)
	backoff.RandomizationFactor = 0.5
	var holders []string
	for since, looks := time.Now(), 1; ; looks++ {
		if err := w.disk.rename(claim, lock, 0); !isOccupied(err) {
			return err
		}
		if now := holdersOf(lock); !slices.Equal(now, holders) {
			holders, since, looks = now, time.Now(), 1
		} else if time.Since(since) >= wait && (len(holders) > 0 || looks >= maxEmptyLooks) {
			if len(holders) == 0 {
				return fmt.Errorf("%s is in the way and cannot be read: remove it", lock)
			} else if err := w.evict(lock, holders); err != nil {
				return err
			}
			since = time.Now()
		}
		if err := backoff.Sleep(w.ctx); err != nil {
			return err
		}
	}
}

func holdersOf(lock entry) []string {
	lock.refresh()
	folder, err := lock.in.Below(lock.name+"/", confine.Enter)
	if err != nil {
		return nil
	}
	defer folder.Close()
	return namesIn(folder, maxHolders)
}

// evict moves drafts out of a lock before it removes them. NFS would keep a file that is
// removed while in use in the same folder, under another name.
func (c *call) evict(lock entry, holders []string) error {
	if len(holders) == 0 {
		return nil
	}
	folder, err := lock.enter()
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()
	if err := errors.Join(lock.in.Allows(confine.Write), folder.Allows(confine.Write)); err != nil {
		return err
	}
	for _, name := range holders {
		aside := newDraft(lock.in)
		if err := c.disk.rename(entry{folder, name}, aside, 0); err != nil && !isGone(err) {
			return err
		}
		c.discard(aside)
	}
	return nil
}
