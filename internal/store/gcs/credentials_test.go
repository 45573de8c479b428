package gcs

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCredentialsReachOnlyWhatTheirAuthorCould(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	const app = 54321
	useMetadata(t, http.NotFound)
	t.Setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
	// The token that it gives is the secret that it was sent.
	exchange := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		token := "sent " + r.FormValue("subject_token") + r.FormValue("refresh_token")
		fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, token)
	}))
	defer exchange.Close()
	dir := t.TempDir()
	const program = `#!/bin/sh
echo '{"version": 1, "success": true, "token_type": "urn:ietf:params:oauth:token-type:jwt", "id_token": "printed"}'`
	if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755),
		os.WriteFile(dir+"/public", []byte("public\n"), 0o644), os.WriteFile(dir+"/secret", []byte("secret"), 0o600),
		os.WriteFile(dir+"/json", []byte(`{"n": 1, "id": "field"}`), 0o644), os.WriteFile(dir+"/program", []byte(program), 0o755),
		os.Symlink("secret", dir+"/link"), os.Lchown(dir+"/link", app, app)); err != nil {
		t.Fatal(err)
	}
	external := func(source string) string {
		return `{"type": "external_account", "audience": "a", "subject_token_type": "b", "token_url": "$URL", "credential_source": ` + source + `}`
	}
	impersonated := func(source string) string {
		return `{"type": "impersonated_service_account", "service_account_impersonation_url": "$URL", "source_credentials": ` + source + `}`
	}
	const (
		ownSecret  = `{"type": "external_account_authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "own", "token_url": "$URL"}`
		outOfReach = "which that user cannot reach"
		refused    = "user 54321 could have written"
	)
	for i, c := range []struct {
		owner      int
		text, want string
	}{
		{0, external(`{"file": "$DIR/secret"}`), "sent secret"},
		{0, external(`{"file": "$DIR/link"}`), outOfReach},
		{0, external(`{"executable": {"command": "$DIR/program"}}`), "sent printed"},
		{app, ownSecret, "sent own"},
		{app, external(`{"file": "$DIR/public"}`), "sent public"},
		{app, external(`{"file": "$DIR/json", "format": {"type": "json", "subject_token_field_name": "id"}}`), "sent field"},
		{app, external(`{"file": "$DIR/json", "format": {"type": "json", "subject_token_field_name": "n"}}`), `with a token under "n"`},
		{app, external(`{"file": "$DIR/secret"}`), outOfReach},
		{app, external(`{"executable": {"command": "$DIR/program"}}`), refused},
		{app, impersonated(external(`{"file": "$DIR/secret"}`)), refused},
		{app, impersonated(ownSecret + `, "SOURCE_CREDENTIALS": ` + external(`{"file": "$DIR/secret"}`)), refused},
	} {
		path := fmt.Sprintf("%s/%d.json", dir, i)
		text := strings.NewReplacer("$URL", exchange.URL, "$DIR", dir).Replace(c.text)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chown(path, c.owner, c.owner)); err != nil {
			t.Fatal(err)
		}
		if got := tokenOrError(t, path); !strings.HasSuffix(got, c.want) && !strings.HasPrefix(got, c.want+" ") {
			t.Errorf("%s of user %d: got %q, want %q", c.text, c.owner, got, c.want)
		}
	}
}

func tokenOrError(t *testing.T, path string) string {
	creds, err := readCredentials(path)
	if err != nil {
		return err.Error()
	}
	token, err := creds.Token(t.Context())
	if err != nil {
		return err.Error()
	}
	return token.Value
}
