// Package socket is how one of the agent's processes calls another: JSON over HTTP, on a
// Unix socket in a folder of runtime_dir, for the listener's own user only.
package socket

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

const socketName = "control.sock"

// ErrNoDaemon says that nothing listens in runtime_dir.
var ErrNoDaemon = errors.New("the daemon is not running")

// ErrBrokeOff says that the daemon went away before its answer was complete.
var ErrBrokeOff = errors.New("the daemon's answer broke off")

// ErrNoRoute says that the daemon is older than its caller.
var ErrNoRoute = errors.New("the daemon does not know this request")

// Listen replaces any socket that a dead daemon left. The caller holds the lock
// on runtime_dir.
func Listen(runtimeDir string) (net.Listener, error) {
	dir, err := confine.Resolve(runtimeDir, confine.Write|confine.Enter)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// The pinned path is also short: an address holds 107 bytes, and runtime_dir may have more.
	address := &net.UnixAddr{Net: "unix", Name: dir.Pinned() + "/" + socketName}
	_ = os.Remove(address.Name)
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", runtimeDir, err)
	}
	listener.SetUnlinkOnClose(false)
	socket, err := dir.Resolve(socketName, confine.Write)
	if err == nil {
		defer socket.Close()
		err = os.Chmod(socket.Pinned(), 0o600)
	}
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	return ownUserOnly{listener}, nil
}

// ownUserOnly checks each peer, since the socket exists before its mode is set.
type ownUserOnly struct{ *net.UnixListener }

func (l ownUserOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if uid, known := peerUID(conn); known && (uid == os.Geteuid() || uid == 0) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func peerUID(conn *net.UnixConn) (uid int, known bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid, known = int(peer.Uid), true
			}
		})
	}
	return uid, known
}

// Call posts request to a route of the daemon, and passes each JSON value of the
// answer to receive.
func Call[T any](ctx context.Context, runtimeDir, route string, request any, receive func(T)) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon"+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	conn, err := dial(runtimeDir)
	if err != nil {
		return err
	}
	defer conn.Close()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return conn, nil
	}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBrokeOff, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return ErrNoRoute
	} else if resp.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(resp.Body)
		return errors.New(strings.TrimSpace(string(message)))
	}
	for stream := json.NewDecoder(resp.Body); ; {
		var value T
		if err := stream.Decode(&value); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrBrokeOff, err)
		}
		receive(value)
	}
}

func dial(runtimeDir string) (net.Conn, error) {
	conn, err := confine.Dial(context.Background(), new(net.Dialer), filepath.Join(runtimeDir, socketName))
	switch _, steered := errors.AsType[*confine.Refusal](err); {
	case steered:
	case errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("%w: nothing listens in %s", ErrNoDaemon, runtimeDir)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("the daemon in %s answers only its own user: try sudo", runtimeDir)
	}
	return conn, err
}

// Route serves a route for Call. The handler sends any number of values, or
// returns an error before the first.
func Route[Request any](mux *http.ServeMux, route string, handle func(ctx context.Context, request Request, send func(any)) error) {
	mux.HandleFunc("POST "+route, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
		if err == nil {
			err = json.Unmarshal(body, &request)
		}
		if err == nil {
			err = handle(r.Context(), request, func(value any) {
				_ = json.NewEncoder(w).Encode(value)
				_ = http.NewResponseController(w).Flush()
			})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
}
