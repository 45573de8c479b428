package gcs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

// everyCall returns what each method makes of the object "a".
func everyCall(ctx context.Context, s store.Store) map[string]error {
	a := store.Describe("a", []byte("1"))
	_, _, readErr := s.Read(ctx, "a", 1)
	return map[string]error{
		"Read": readErr, "Verify": s.Verify(ctx, a), "List": s.List(ctx, "", func(store.Object) {}), "Delete": s.Delete(ctx, "a"),
		"Create": s.Create(ctx, a, strings.NewReader("1")), "Put": s.Put(ctx, a, strings.NewReader("1"), store.Access{}),
		"Replace": s.Replace(ctx, "a", nil, 0),
	}
}

// noRetries fails the test if a request is sent again.
func noRetries(t *testing.T) store.Options {
	return store.Options{RetryTimeout: 1, OnFault: func(err error) { t.Errorf("retried: %v", err) }}
}

func TestARefusalIsReportedAsWhatItIs(t *testing.T) {
	const (
		constraint = "Request violates constraint 'constraints/gcp.restrictNonCmekServices'"
		unpaid     = "Bucket is a requester pays bucket but no user project provided."
	)
	withReason := func(reason, message string) string {
		return fmt.Sprintf(`{"error": {"message": %q, "errors": [{"reason": %q}]}}`, message, reason)
	}
	for _, c := range []struct {
		code               int
		body, want, remedy string
	}{
		{412, withReason("conditionNotMet", constraint), constraint, "meet the policy"},
		{412, withReason("conditionNotMet", "This encryption is not allowed."), "This encryption is not allowed.", "meet the policy"},
		{412, withReason("orgPolicyConstraintFailed", ""), "by a policy", "meet the policy"},
		{412, constraint, constraint, "meet the policy"},
		{400, withReason("required", unpaid), "--no-requester-pays", "gs://checkpoints --no-requester-pays"},
		{400, withReason("userProjectMissing", ""), "is Requester Pays", "gs://checkpoints --no-requester-pays"},
		{400, unpaid, "is Requester Pays", "gs://checkpoints --no-requester-pays"},
	} {
		server, client := serve(t, gcstest.Options{}, noRetries(t))
		server.SetHook(func(gcstest.Request) gcstest.Fault { return gcstest.Reply(c.code, strings.NewReader(c.body)) })
		for method, err := range everyCall(t.Context(), client) {
			if !errors.Is(err, store.ErrDenied) || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s, for %s: %v", method, c.body, err)
			}
		}
		if got := Diagnose(t.Context(), testLocation)[0]; got.Status != finding.Fail || !strings.Contains(got.Remedy, c.remedy) {
			t.Errorf("for %s: %+v", c.body, got)
		}
	}
}

func TestAFreeNameThatIsRefusedAsTakenIsNoMissingBucket(t *testing.T) {
	server, client := serve(t, gcstest.Options{}, noRetries(t))
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert {
			return gcstest.Status(http.StatusPreconditionFailed, "Precondition Failed")
		}
		return nil
	})
	if err := create(t.Context(), client, "a"); !strings.Contains(fmt.Sprint(err), "HTTP 412") || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrConflict) {
		t.Error(err)
	}
}

func TestRequestsWhoseTokenIsRefusedShareOneFreshToken(t *testing.T) {
	const inFlight = 64
	for accepted, want := range map[string]error{"token-2": nil, "none": store.ErrDenied} {
		server, client := serve(t, gcstest.Options{}, store.Options{})
		var tokens, requests atomic.Int32
		useMetadata(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":3599,"token_type":"Bearer"}`, tokens.Add(1))
		})
		b := client.(*bucket)
		var err error
		if b.authorizer, err = authorize(b.client); err != nil {
			t.Fatal(err)
		}
		b.stall = longestStallTimeout
		allSent := make(chan struct{})
		server.SetHook(func(gcstest.Request) gcstest.Fault {
			if requests.Add(1) == inFlight {
				close(allSent)
			}
			<-allSent
			return gcstest.RequireToken(accepted)
		})
		var writers sync.WaitGroup
		for i := range inFlight {
			writers.Go(func() {
				if err := create(t.Context(), client, fmt.Sprint(i)); !errors.Is(err, want) {
					t.Errorf("accepting %s: %v", accepted, err)
				}
			})
		}
		if writers.Wait(); tokens.Load() != 2 || requests.Load() != 2*inFlight {
			t.Errorf("accepting %s: %d tokens for %d requests", accepted, tokens.Load(), requests.Load())
		}
	}
}

// endless repeats a byte for ever.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestNoReplyIsReadWithoutEnd(t *testing.T) {
	for _, c := range []struct {
		code int
		body func() io.Reader
		want string
	}{
		{403, func() io.Reader { return endless('x') }, `HTTP 403 "xxx`},
		{200, func() io.Reader { return endless(' ') }, "longer than"},
		{200, func() io.Reader { return strings.NewReader("null") }, "not a JSON object"},
	} {
		server, client := serve(t, gcstest.Options{}, noRetries(t))
		server.SetHook(func(r gcstest.Request) gcstest.Fault {
			if r.Op == gcstest.Download && c.code == http.StatusOK {
				return gcstest.Status(http.StatusBadRequest, c.want) // its caller sets its limit
			}
			return gcstest.Reply(c.code, c.body())
		})
		for method, err := range everyCall(t.Context(), client) {
			if method == "Delete" && err == nil && c.want == "not a JSON object" {
				continue // it has no result, and fake-gcs-server answers it with null
			}
			if text := fmt.Sprint(err); !strings.Contains(text, c.want) || len(text) > 500 {
				t.Errorf("%s, for %q: %.600s", method, c.want, text)
			}
		}
	}
}
