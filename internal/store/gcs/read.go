package gcs

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"spot-agent/internal/store"
)

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func (b *bucket) Verify(ctx context.Context, want store.Object) error {
	return b.retry(ctx, func(ctx context.Context, dog watchdog) error {
		stored, err := b.objects.Get(b.name, b.prefix+want.Name).Fields("size", "crc32c").Context(ctx).Do()
		if err == nil && stored.Crc32c == "" && int64(stored.Size) == want.Size {
			stored.Crc32c, err = b.checksum(ctx, want, dog)
		}
		if err != nil {
			return err
		}
		return check(want, stored)
	})
}

// checksum reads an object whose checksum the service withholds.
func (b *bucket) checksum(ctx context.Context, of store.Object, dog watchdog) (string, error) {
	reply, err := b.objects.Get(b.name, b.prefix+of.Name).Context(ctx).Download()
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	var crc store.CRC
	_, err = io.Copy(io.MultiWriter(&crc, dog), io.LimitReader(reply.Body, of.Size+1))
	return crc.String(), err
}

func (b *bucket) Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error) {
	err = b.retry(ctx, func(ctx context.Context, dog watchdog) error {
		reply, err := b.objects.Get(b.name, b.prefix+name).Context(ctx).Download()
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if generation, err = strconv.ParseInt(reply.Header.Get("X-Goog-Generation"), 10, 64); err != nil {
			return fmt.Errorf("the reply names no generation: %w", err)
		}
		if data, err = io.ReadAll(io.TeeReader(io.LimitReader(reply.Body, limit+1), dog)); err != nil {
			return err
		}
		if int64(len(data)) > limit {
			return lasting{fmt.Errorf("%w: more than %d bytes", store.ErrCorrupt, limit)}
		}
		hashes := strings.Join(reply.Header.Values("X-Goog-Hash"), ",")
		if strings.Contains(hashes, "crc32c=") && !strings.Contains(hashes, "crc32c="+store.CRC(0).Update(data).String()) {
			return store.ErrCorrupt
		}
		return nil
	})
	return data, generation, err
}

// ReadRange carries on where a broken stream stopped.
func (b *bucket) ReadRange(ctx context.Context, of store.Object, offset, size int64, w io.Writer) error {
	end := offset + size
	return b.retry(ctx, func(ctx context.Context, dog watchdog) error {
		call := b.objects.Get(b.name, b.prefix+of.Name).Context(ctx)
		call.Header().Set("Range", fmt.Sprintf("bytes=%d-%d", offset, end-1))
		reply, err := call.Download()
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if !isRange(reply, offset, end, of.Size) {
			return fmt.Errorf("%w: expected %d bytes", store.ErrCorrupt, of.Size)
		}
		buf := buffers.Get().(*buffer)
		defer buffers.Put(buf)
		for offset < end {
			n, err := reply.Body.Read(buf[:min(int64(len(buf)), end-offset)])
			dog.timer.Stop() // a slow disk is not a stalled connection
			if _, err := w.Write(buf[:n]); err != nil {
				return lasting{err}
			}
			dog.alive()
			if offset += int64(n); err != nil && offset < end {
				return fmt.Errorf("the download broke off: %w", err)
			}
		}
		return nil
	})
}

func isRange(reply *http.Response, offset, end, total int64) bool {
	if reply.StatusCode == http.StatusPartialContent {
		return reply.Header.Get("Content-Range") == fmt.Sprintf("bytes %d-%d/%d", offset, end-1, total)
	}
	return offset == 0 && reply.ContentLength == total
}
