// Package repo keeps checkpoints under one prefix of a store: it reads and commits the manifest,
// reads and writes indexes, and prunes.
//
// Every object but the manifest is written once, under a name that holds its upload's ID, so no
// upload can damage another. An upload sends packs, then an index of the whole tree, and becomes
// a checkpoint when a conditional write adds it to the manifest. The manifest also tells Prune
// what is safe to delete: see manifest.MayDelete.
package repo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/store"
)

// ErrNoStore tells a store that is missing from one that is empty.
var ErrNoStore = errors.New("does not exist")

// NoStore replaces the store.ErrNotFound of a Create or List, which would pass for damage.
func NoStore(notFound error) error {
	if missing, ok := errors.AsType[store.MissingFolder](notFound); ok {
		return fmt.Errorf("the folder %s %w", string(missing), ErrNoStore)
	}
	return fmt.Errorf("the bucket %w", ErrNoStore)
}

// Repo is safe for concurrent use.
type Repo struct{ store.Store }

// Head is the manifest as it was read.
type Head struct {
	*manifest.Manifest
	// Damage says why it had to be rebuilt.
	Damage error

	generation int64 // 0 if the store has no manifest
	// copies are the newest that the store had, if it had to be rebuilt.
	copies []string
}

// ReadHead does not mistake a missing bucket, or a manifest that was deleted or
// damaged, for a job that has not saved yet.
func (r Repo) ReadHead(ctx context.Context) (*Head, error) {
	for tries := 1; ; tries++ {
		if head, err := r.readHeadOnce(ctx); !errors.Is(err, errCopyGone) || tries == maxRebuilds {
			return head, err
		}
	}
}

func (r Repo) readHeadOnce(ctx context.Context) (*Head, error) {
	data, generation, err := r.Read(ctx, format.ManifestName, manifest.MaxSize)
	head := &Head{generation: generation}
	if err == nil {
		head.Manifest, err = manifest.Decode(data)
	}
	if format.IsDamage(err) {
		if head.Damage = err; errors.Is(err, store.ErrNotFound) {
			head.Damage, head.generation = errors.New("missing"), 0
		}
		if head.copies, err = r.listCopies(ctx); err == nil {
			head.Manifest, err = r.rebuild(ctx, head.copies)
		}
		if err == nil && head.generation == 0 && head.Revision == 0 {
			head.Damage = nil
		}
	}
	if errors.Is(err, ErrNoStore) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", format.ManifestName, err)
	}
	return head, nil
}

// Commit replaces the manifest, unless that has changed since head was read. Then the error is a
// store.ErrConflict, which may also mean that this very write got through unheard.
func (r Repo) Commit(ctx context.Context, head *Head, next *manifest.Manifest) error {
	data, err := next.Encode()
	if err == nil && head.generation == 0 {
		err = r.checkNoNewCopy(ctx, head.copies)
	}
	if err == nil {
		err = r.Replace(ctx, format.ManifestName, data, head.generation)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", format.ManifestName, err)
	}
	return nil
}

// Copy stores a manifest that is known to have been committed, in case it is lost.
func (r Repo) Copy(ctx context.Context, committed *manifest.Manifest) error {
	name, data, err := copyOf(committed)
	if err == nil {
		err = r.Create(ctx, store.Describe(name, data), bytes.NewReader(data))
	}
	if err != nil {
		return fmt.Errorf("copying %s: %w", format.ManifestName, err)
	}
	return nil
}

// EnsureCopy is Copy for a manifest that most likely has one. It then writes nothing.
func (r Repo) EnsureCopy(ctx context.Context, committed *manifest.Manifest) error {
	_, err := r.renewCopy(ctx, committed)
	return err
}

func copyOf(m *manifest.Manifest) (name string, data []byte, err error) {
	data, err = m.Encode()
	return format.CopyName(m.Revision, data), data, err
}

// WriteIndex stores an encoded index.
func (r Repo) WriteIndex(ctx context.Context, upload string, data []byte) (manifest.IndexRef, error) {
	name := format.IndexName(upload)
	if err := r.Create(ctx, store.Describe(name, data), bytes.NewReader(data)); err != nil {
		return manifest.IndexRef{}, fmt.Errorf("writing %s: %w", name, err)
	}
	return manifest.IndexRef{ID: upload, Size: int64(len(data)), Hash: sha256.Sum256(data)}, nil
}

// readIndex returns the very bytes that were committed.
func (r Repo) readIndex(ctx context.Context, ref manifest.IndexRef) (data []byte, err error) {
	name := format.IndexName(ref.ID)
	if ref.Hash == (format.Hash{}) {
		data, _, err = r.Read(ctx, name, index.MaxSize)
		return data, err
	}
	if ref.Size >= 2*minIndexPiece {
		if data, err = r.readInPieces(ctx, store.Object{Name: name, Size: ref.Size}); err != nil || ref.Hash == sha256.Sum256(data) {
			return data, err
		}
		// A range has no checksum, so the damage may have happened on the way.
	}
	if data, _, err = r.Read(ctx, name, ref.Size); err == nil && ref.Hash != sha256.Sum256(data) {
		err = format.Damaged(errors.New("it does not have the hash that the manifest gives"))
	}
	return data, err
}

const minIndexPiece, maxIndexPieces = 64 << 10, 8

// readInPieces uses several connections, since nothing else can start before an index is there.
func (r Repo) readInPieces(ctx context.Context, of store.Object) ([]byte, error) {
	data := make([]byte, of.Size)
	size := max(minIndexPiece, len(data)/maxIndexPieces+1)
	pieces := slices.Collect(slices.Chunk(data, size))
	return data, async.ForEach(ctx, len(pieces), len(pieces), func(ctx context.Context, i int) error {
		return r.ReadRange(ctx, of, int64(i*size), int64(len(pieces[i])), bytes.NewBuffer(pieces[i][:0]))
	})
}

// WithIndex opens an index and passes it to use. It names the index in an error of either.
func (r Repo) WithIndex(ctx context.Context, ref manifest.IndexRef, use func(*index.Reader) error) error {
	data, err := r.readIndex(ctx, ref)
	var reader *index.Reader
	if err == nil {
		reader, err = index.Open(ctx, data)
	}
	if err == nil && reader.ID != ref.ID {
		err = format.Damaged(fmt.Errorf("it is the index of %.40q", reader.ID))
	}
	if err == nil {
		err = use(reader)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", format.IndexName(ref.ID), err)
	}
	return nil
}

// ReadIndex reads a whole index.
func (r Repo) ReadIndex(ctx context.Context, ref manifest.IndexRef) (ix *index.Index, err error) {
	err = r.WithIndex(ctx, ref, func(reader *index.Reader) (err error) {
		ix, err = reader.Decode()
		return err
	})
	return ix, err
}

// ReadTable reads only where an index's blocks lie. That is empty in version 1.
func (r Repo) ReadTable(ctx context.Context, ref manifest.IndexRef) (table *index.Table, err error) {
	err = r.WithIndex(ctx, ref, func(reader *index.Reader) (err error) {
		table, err = reader.Table()
		return err
	})
	return table, err
}
