// Package archivetest writes and compares file trees for storage tests.
package archivetest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Random returns size bytes that depend only on seed.
func Random(seed, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(data)
	return string(data)
}

// Write writes files, given by their path below dir, and their folders.
func Write(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Error(err)
		}
	}
}

// Describe returns all that a restore must bring back of each path below root:
// type, mode, owner, time, and bytes or target. It is nil if root is absent.
func Describe(t testing.TB, root string) map[string]string {
	t.Helper()
	if _, err := os.Lstat(root); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	tree := map[string]string{}
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content string
		if info.Mode().IsRegular() {
			content, err = digest(path)
		} else if info.Mode()&fs.ModeSymlink != 0 {
			content, err = os.Readlink(path)
		}
		stat := info.Sys().(*syscall.Stat_t)
		tree[path[len(root):]] = fmt.Sprintf("%s %d:%d %d %q", info.Mode(), stat.Uid, stat.Gid, info.ModTime().UnixNano(), content)
		return err
	})
	if err != nil {
		t.Error(err)
	}
	return tree
}

func digest(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	return fmt.Sprintf("%d bytes %x", size, hash.Sum(nil)[:12]), err
}
