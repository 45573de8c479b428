package gcs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/googleapi"

	"spot-agent/internal/store"
)

var testRetrier = newRetrier(store.Options{})

func TestWhichFaultsAreRetried(t *testing.T) {
	for _, c := range []struct {
		fault error
		tries int
		want  error
	}{
		{&googleapi.Error{Code: 408}, 6, nil},
		{&googleapi.Error{Code: 429}, 6, nil},
		{&googleapi.Error{Code: 503}, 6, nil},
		{io.ErrUnexpectedEOF, 6, nil},
		{&googleapi.Error{Code: 400, Message: "Provided CRC32C does not match"}, corruptTries, store.ErrCorrupt},
		{&googleapi.Error{Code: 401}, 1, store.ErrDenied},
		{&googleapi.Error{Code: 403}, 1, store.ErrDenied},
		{&googleapi.Error{Code: 404}, 1, store.ErrNotFound},
		{&googleapi.Error{Code: 412}, 1, store.ErrConflict},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := testRetrier.retry(t.Context(), func(context.Context, watchdog) error {
				if tries++; tries <= 5 {
					return c.fault
				}
				return nil
			})
			if tries != c.tries || !errors.Is(err, c.want) {
				t.Errorf("%v: %d tries and %v, want %d and %v", c.fault, tries, err, c.tries, c.want)
			}
		})
	}
}

func TestRetriesEndAtTheDeadlineOrTheRetryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unavailable := func(context.Context, watchdog) error { return &googleapi.Error{Code: 503} }
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		err := testRetrier.retry(ctx, unavailable)
		if time.Since(began) != 10*time.Minute || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "503") {
			t.Errorf("after %s: %v", time.Since(began), err)
		}

		began = time.Now()
		err = testRetrier.retry(t.Context(), unavailable)
		if took := time.Since(began); err == nil || took < defaultRetryTimeout || took > defaultRetryTimeout+time.Second {
			t.Errorf("after %s: %v", took, err)
		}
	})
}

func TestAStalledTryIsDroppedButASlowOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lasted []time.Duration
		err := testRetrier.retry(t.Context(), func(ctx context.Context, dog watchdog) error {
			began := time.Now()
			defer func() { lasted = append(lasted, time.Since(began)) }()
			if len(lasted) < 2 {
				<-ctx.Done()
				return ctx.Err()
			}
			for range 60 {
				time.Sleep(time.Second)
				dog.alive()
			}
			return ctx.Err()
		})
		if got := fmt.Sprint(lasted); err != nil || got != "[3s 6s 1m0s]" {
			t.Errorf("tries lasted %s: %v", got, err)
		}
	})
}

// useMetadata points the default credentials at a loopback metadata server.
func useMetadata(t *testing.T, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv(EmulatorEnv, server.Listener.Addr().String())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("HOME", t.TempDir())
}

// roundTripper answers in place of the network.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestRequestsCarryTheVMsToken(t *testing.T) {
	var hasAccount atomic.Bool
	useMetadata(t, func(w http.ResponseWriter, r *http.Request) {
		if !hasAccount.Load() || !strings.HasSuffix(r.URL.Path, "/service-accounts/default/token") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, `{"access_token":"sesame","expires_in":3599,"token_type":"Bearer"}`)
	})
	var sent string
	client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		sent = r.Header.Get("Authorization")
		return httptest.NewRecorder().Result(), nil
	})}
	if _, err := authorize(client); err != nil {
		t.Fatal(err)
	}
	get := func() error {
		reply, err := client.Get("http://127.0.0.1/")
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}
	if err := classify(get()); !errors.Is(err, store.ErrDenied) || !strings.Contains(err.Error(), "no service account") {
		t.Errorf("without a service account: %v", err)
	}
	hasAccount.Store(true)
	if err := get(); err != nil || sent != "Bearer sesame" {
		t.Errorf("sent %q: %v", sent, err)
	}
}

func TestReadOnlyScopes(t *testing.T) {
	const scope = "https://www.googleapis.com/auth/"
	for scopes, want := range map[string]bool{
		scope + "devstorage.read_only\n" + scope + "logging.write\n":  true,
		scope + "cloud-platform.read-only\n":                          true,
		scope + "logging.write\n" + scope + "devstorage.read_write\n": false,
		scope + "cloud-platform\n":                                    false,
	} {
		useMetadata(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, scopes) })
		if got := hasReadOnlyScopes(t.Context()); got != want {
			t.Errorf("%q: got %v", scopes, got)
		}
	}
}

func TestACredentialsFileIsNotReachedThroughAUsersSymlink(t *testing.T) {
	useMetadata(t, http.NotFound)
	dir := t.TempDir()
	const key = `{"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}`
	if err := errors.Join(os.WriteFile(dir+"/key.json", []byte(key), 0o600), os.Symlink("key.json", dir+"/link.json")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", dir+"/link.json")
	if _, err := authorize(&http.Client{}); err != nil {
		t.Fatal(err)
	}
	if os.Lchown(dir+"/link.json", 54321, 54321) != nil {
		t.Skip("only root can make another user's files")
	}
	if _, err := authorize(&http.Client{}); !errors.Is(err, os.ErrPermission) {
		t.Errorf("got %v", err)
	}
}
