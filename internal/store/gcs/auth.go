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
	"syscall"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/httptransport"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/watcher/gce"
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
	text, err := gce.Library().GetWithContext(ctx, "instance/service-accounts/default/token")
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
