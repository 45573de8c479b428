package socket

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"spot-agent/internal/fsutil/confine"
)

func TestAUsersLinkLeadsToNoSocketOfRoots(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	private, link := t.TempDir(), filepath.Join(t.TempDir(), "run")
	listener, err := Listen(private)
	if err = errors.Join(err, os.Symlink(private, link)); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := dial(link)
	if err != nil {
		t.Fatalf("through root's link: %v", err)
	}
	if err := errors.Join(conn.Close(), os.Lchown(link, 4321, 4321)); err != nil {
		t.Fatal(err)
	}
	_, dialErr := dial(link)
	_, listenErr := Listen(link)
	for _, err := range []error{dialErr, listenErr} {
		if _, refused := errors.AsType[*confine.Refusal](err); !refused {
			t.Errorf("through a user's link: %v", err)
		}
	}
}
