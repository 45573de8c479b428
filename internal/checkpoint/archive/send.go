package archive

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"spot-agent/internal/store"
)

// storeFiles gives every file of the tree an object: one that the base
// checkpoint has, or a new one.
func (u *upload) storeFiles(ctx context.Context, m *manifest) error {
	reused, fresh, err := u.reuse(ctx, m)
	if err != nil {
		return err
	}
	var lost []int
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.send(groupCtx, fresh) })
	group.Go(func() error {
		lost = u.audit(groupCtx, reused)
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	for _, i := range lost {
		u.stored.Add(-u.tree.entries[i].Size)
	}
	return u.send(ctx, lost)
}

// send stores the files with the given places in the tree.
func (u *upload) send(ctx context.Context, files []int) error {
	var work workload
	for _, i := range files {
		e := &u.tree.entries[i]
		t := u.carried.files[e.stamp]
		if t == nil {
			t = u.newTransfer(i)
			u.carried.files[e.stamp] = t
		}
		u.plan(&work, i, t)
	}
	err := work.run(ctx, u.sendPiece)
	for _, i := range files {
		e := &u.tree.entries[i]
		if t := u.carried.files[e.stamp]; t.done {
			e.content = t.content
		} else if t.assembly != nil && t.spoiled {
			delete(u.carried.files, e.stamp)
		}
	}
	return err
}

// joinOnly stands for a part's number when every part is stored already.
const joinOnly = -1

func (u *upload) plan(work *workload, i int, t *transfer) {
	size := u.tree.entries[i].Size
	switch {
	case t.done:
		u.stored.Add(size)
	case t.assembly == nil:
		work.add(i, 0, size)
	default:
		for part, stored := range t.parts {
			if u.stored.Add(stored.Size); stored.Name == "" {
				work.add(i, part, t.PartSize)
			}
		}
		if t.missing == 0 {
			work.add(i, joinOnly, 0)
		}
	}
}

func (u *upload) newTransfer(i int) *transfer {
	e := &u.tree.entries[i]
	t := &transfer{upload: u.id}
	t.Object = filesFolder + u.id + "/" + u.tree.nameOf(e)
	if !store.IsName(u.Location.Prefix + t.Object) {
		t.Object = renamedFolder + u.id + "/" + strconv.Itoa(i)
	}
	partSize := u.partSize(e.Size)
	if _, ok := u.remote.Store.(store.Composer); !ok {
		partSize = max(1, e.Size)
	}
	parts := partCount(e.Size, partSize)
	t.Hashes = make([]byte, parts*hashSize)
	if parts > 1 {
		t.PartSize = partSize
		t.assembly = &assembly{
			folder: fmt.Sprintf("%s%s/%d/", partsFolder, u.id, i),
			parts:  make([]store.Object, parts), missing: parts,
		}
	}
	return t
}

func (u *upload) sendPiece(ctx context.Context, i, part int) error {
	e := &u.tree.entries[i]
	t := u.carried.files[e.stamp]
	if t.assembly == nil {
		object, err := u.put(ctx, e, t, t.Object, 0, 0, e.Size)
		t.CRC, t.done = object.CRC, err == nil
		return err
	}
	if part != joinOnly {
		offset, length := partRange(e.Size, t.PartSize, part)
		object, err := u.put(ctx, e, t, t.folder+strconv.Itoa(part), part, offset, length)
		if err != nil || !t.add(part, object) {
			return err
		}
	}
	whole, err := u.join(ctx, t.Object, t.folder, t.parts)
	t.CRC, t.done, t.spoiled = whole.CRC, err == nil, isDamage(err)
	if t.spoiled && t.upload != u.id {
		return errOvertaken
	} else if err != nil {
		return fmt.Errorf("joining the parts of %q: %w", u.tree.nameOf(e), err)
	}
	return nil
}

// put reads a part twice: for the checksum that goes ahead of it, then to send
// it. So memory does not grow with the part, and the service refuses bytes that
// changed in between.
func (u *upload) put(ctx context.Context, e *entry, t *transfer, name string, part int, offset, length int64) (store.Object, error) {
	f, err := u.tree.open(e)
	if err != nil {
		return store.Object{}, err
	}
	defer f.Close()
	crc, hash, err := sum(ctx, f, offset, length)
	object := store.Object{Name: name, Size: length, CRC: crc}
	if err == nil {
		body := &meteredReader{source: io.NewSectionReader(f, offset, length), meter: u.meter}
		defer body.close()
		err = u.remote.Create(ctx, object, body)
	}
	if errors.Is(err, store.ErrNotFound) {
		return store.Object{}, ErrNoBucket
	} else if err != nil {
		return store.Object{}, u.tree.blame(e, err)
	}
	binary.BigEndian.PutUint64(t.Hashes[part*hashSize:], hash)
	u.sent.Add(length)
	u.stored.Add(length)
	return object, nil
}

// join composes up to maxParts parts into name, in two rounds if need be.
func (u *upload) join(ctx context.Context, name, folder string, parts []store.Object) (store.Object, error) {
	composer, whole := u.remote.Store.(store.Composer), store.Object{Name: name}
	for _, part := range parts {
		whole.Size, whole.CRC = whole.Size+part.Size, whole.CRC.Append(part.CRC, part.Size)
	}
	if len(parts) <= store.MaxSources {
		return whole, composer.Compose(ctx, whole, parts)
	}
	groups := slices.Collect(slices.Chunk(parts, store.MaxSources))
	joined := make([]store.Object, len(groups))
	err := forEach(ctx, len(groups), len(groups), func(ctx context.Context, g int) (err error) {
		joined[g], err = u.join(ctx, folder+"group-"+strconv.Itoa(g), folder, groups[g])
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return whole, u.remote.Verify(ctx, whole) // an earlier upload may have finished unseen
	} else if err != nil {
		return whole, err
	}
	return whole, composer.Compose(ctx, whole, joined)
}
