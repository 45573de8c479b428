package gcs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"google.golang.org/api/googleapi"
	storage "google.golang.org/api/storage/v1"
)

// MaxSources is how many objects one Compose can join.
const MaxSources = 32

const (
	binaryType = "application/octet-stream"
	// Compose moves no bytes on the connection while the service works.
	composeStalls = 4
	// After the last byte, send buffers drain and the service stores the object.
	// The more would be lost by giving up, the longer that may take.
	bytesPerStall = 16 << 20
)

// Object names stored bytes and says what they must be.
type Object struct {
	Name string
	Size int64
	CRC  CRC
}

// Describe returns the Object that holds data under name.
func Describe(name string, data []byte) Object {
	return Object{Name: name, Size: int64(len(data)), CRC: CRC(0).Update(data)}
}

func (o Object) check(stored *storage.Object) error {
	if int64(stored.Size) != o.Size || stored.Crc32c != o.CRC.String() {
		return fmt.Errorf("%w: stored %d bytes with %s, expected %d with %s", ErrCorrupt, stored.Size, stored.Crc32c, o.Size, o.CRC)
	}
	return nil
}

// Create stores the first want.Size bytes of src under a new name. It never
// overwrites, so a request that arrives late can damage nothing. If the name
// already holds those bytes, that is success.
func (b *Bucket) Create(ctx context.Context, want Object, src io.ReaderAt) error {
	err := b.insert(ctx, want, src, &storage.Object{ContentType: binaryType}, 0)
	if errors.Is(err, ErrConflict) {
		return b.Verify(ctx, want)
	}
	return err
}

// Replace writes a JSON document if name is still at generation (0: absent).
// ErrConflict may also mean that an earlier try succeeded unseen.
func (b *Bucket) Replace(ctx context.Context, name string, document []byte, generation int64) error {
	attrs := &storage.Object{ContentType: "application/json", CacheControl: "no-store"}
	return b.insert(ctx, Describe(name, document), bytes.NewReader(document), attrs, generation)
}

func (b *Bucket) insert(ctx context.Context, want Object, src io.ReaderAt, attrs *storage.Object, generation int64) error {
	// Given the checksum, the service refuses bytes that do not match it.
	attrs.Name, attrs.Crc32c = want.Name, want.CRC.String()
	return b.retry(ctx, func(ctx context.Context, dog watchdog) error {
		body := &source{section: io.NewSectionReader(src, 0, want.Size), dog: dog}
		stored, err := b.objects.Insert(b.name, attrs).Name(want.Name).
			Media(body, googleapi.ChunkSize(0), googleapi.ContentType(attrs.ContentType)).
			IfGenerationMatch(generation).Fields("size", "crc32c").Context(ctx).Do()
		if failure := body.failure.Load(); failure != nil {
			return lasting{*failure}
		}
		if err != nil {
			return err
		}
		if err := want.check(stored); err != nil {
			return lasting{err}
		}
		return nil
	})
}

// Compose joins up to MaxSources objects under a new name and has the service
// delete them. Like Create, it is safe to repeat.
func (b *Bucket) Compose(ctx context.Context, want Object, sources []Object) error {
	request := &storage.ComposeRequest{Destination: &storage.Object{ContentType: binaryType}, DeleteSourceObjects: true}
	for _, s := range sources {
		request.SourceObjects = append(request.SourceObjects, &storage.ComposeRequestSourceObjects{Name: s.Name})
	}
	var stored *storage.Object
	err := b.retry(ctx, func(ctx context.Context, dog watchdog) (err error) {
		dog.allow(composeStalls)
		stored, err = b.objects.Compose(b.name, want.Name, request).IfGenerationMatch(0).Context(ctx).Do()
		return err
	})
	switch {
	case errors.Is(err, ErrConflict), errors.Is(err, ErrNotFound):
		return b.Verify(ctx, want) // an earlier try may have used the sources up
	case err != nil:
		return err
	}
	return want.check(stored) // the service does not check a composite's CRC
}

// Delete removes an object. One that is already gone is success.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	err := b.retry(ctx, func(ctx context.Context, _ watchdog) error {
		return b.objects.Delete(b.name, name).Context(ctx).Do()
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// source feeds a request, and keeps a local read error apart from the
// network's: only the latter is worth another try.
type source struct {
	section *io.SectionReader
	dog     watchdog
	failure atomic.Pointer[error]
}

// WriteTo spares the client's io.Copy a new buffer for every request.
func (s *source) WriteTo(w io.Writer) (int64, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	return io.CopyBuffer(w, struct{ io.Reader }{s}, buf[:])
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.section.Read(p)
	s.dog.alive()
	if errors.Is(err, io.EOF) {
		s.dog.allow(1 + min(s.section.Size()/bytesPerStall, composeStalls))
	} else if err != nil {
		failure := err
		s.failure.Store(&failure)
	}
	return n, err
}
