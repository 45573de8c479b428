package gcs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/httptransport"
	storage "google.golang.org/api/storage/v1"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/watcher/gce"
)

const (
	// ScopesKey is the metadata key that lists the VM's access scopes.
	ScopesKey = "instance/service-accounts/default/scopes"
	tokenKey  = "instance/service-accounts/default/token"
)

// authorize gives client the default credentials: a file if there is one, else
// the VM's service account. The library's own way to the latter probes for
// Compute Engine once and keeps the answer, so a metadata outage at that moment
// would leave the daemon without credentials for good.
func authorize(client *http.Client) (err error) {
	creds := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: auth.NewCachedTokenProvider(vmAccount{}, nil)})
	if path := credentialsFile(); path != "" {
		if creds, err = readCredentials(path); err != nil {
			return fmt.Errorf("reading Google credentials: %w", err)
		}
	}
	return httptransport.AddAuthorizationMiddleware(client, creds)
}

// credentialsFile returns the file that Google's tools would use, if there is one.
func credentialsFile() string {
	if path := os.Getenv("GOOGLE_APPLICATION_CREDENTIALS"); path != "" {
		return path
	}
	home := os.Getenv("HOME")
	if account, err := user.Current(); home == "" && err == nil {
		home = account.HomeDir
	}
	path := filepath.Join(home, ".config", "gcloud", "application_default_credentials.json")
	file, err := confine.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if _, refused := errors.AsType[*confine.Refusal](err); err != nil && !refused {
		return ""
	}
	_ = file.Close()
	return path
}

// vmAccount gets tokens from the metadata server.
type vmAccount struct{}

func (vmAccount) Token(ctx context.Context) (*auth.Token, error) {
	text, err := gce.Library().GetWithContext(ctx, tokenKey)
	if err != nil {
		return nil, fmt.Errorf("getting the VM's token: %w", err)
	}
	var reply struct {
		Token   string `json:"access_token"`
		Type    string `json:"token_type"`
		Seconds int    `json:"expires_in"`
	}
	if json.Unmarshal([]byte(text), &reply) != nil || reply.Token == "" {
		return nil, errors.New("the metadata server's answer is not a token")
	}
	return &auth.Token{Value: reply.Token, Type: reply.Type, Expiry: time.Now().Add(time.Duration(reply.Seconds) * time.Second)}, nil
}

// ReadOnlyScopes reports whether the agent uses this VM's service account and
// the VM's access scopes forbid writing to Cloud Storage, as the default ones
// do whatever IAM grants. It is false when the metadata server does not say.
func ReadOnlyScopes(ctx context.Context) bool {
	if credentialsFile() != "" {
		return false
	}
	scopes, err := gce.Library().GetWithContext(ctx, ScopesKey)
	return err == nil && !slices.ContainsFunc(strings.Fields(scopes), func(scope string) bool {
		return scope == storage.CloudPlatformScope ||
			scope == storage.DevstorageReadWriteScope ||
			scope == storage.DevstorageFullControlScope
	})
}

// The permissions that uploads, restores and pruning need, besides listing.
const (
	MayCreate = "storage.objects.create"
	MayDelete = "storage.objects.delete"
	MayGet    = "storage.objects.get"
)

// Lacks returns those of the permissions that the caller does not hold on the
// whole bucket. Asking needs no permission. Emulators give ErrNotFound.
func (b *Bucket) Lacks(ctx context.Context, permissions ...string) ([]string, error) {
	var held *storage.TestIamPermissionsResponse
	err := b.retry(ctx, func(ctx context.Context, _ watchdog) (err error) {
		held, err = b.buckets.TestIamPermissions(b.name, permissions).Context(ctx).Do()
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(permissions), func(p string) bool { return slices.Contains(held.Permissions, p) }), nil
}
