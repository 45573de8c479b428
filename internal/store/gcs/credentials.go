package gcs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/credentials/externalaccount"
	storage "google.golang.org/api/storage/v1"

	"spot-agent/internal/fsutil/confine"
)

// maxCredentialsSize bounds the token file that they name too.
const maxCredentialsSize = 1 << 20

// readCredentials lets the library open no file, and run no program, that a user has
// named: it would do both with the agent's rights, for a server of that user's choice.
func readCredentials(path string) (*auth.Credentials, error) {
	document, err := confine.ReadDocument(path, maxCredentialsSize)
	if err != nil {
		return nil, err
	}
	var file struct {
		credentialsHeader
		externalAccount
	}
	if err := json.Unmarshal(document.Content, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	scopes := []string{storage.DevstorageReadWriteScope}
	if file.Type == credentials.ExternalAccount && file.Source.File != "" {
		return file.withTokenFile(document, scopes)
	}
	if author := document.Author(); author != "" && !file.isSelfContained() {
		return nil, fmt.Errorf("%s could have written %s, and what it names would be reached with the agent's rights; "+
			"keep it in a file and a folder that only root can change", author, path)
	}
	return credentials.NewCredentialsFromJSON(file.Type, document.Content, &credentials.DetectOptions{Scopes: scopes})
}

type credentialsHeader struct {
	Type credentials.CredType `json:"type"`
	// Impersonator stays raw, as in the library, so that both take a repeated key alike.
	Impersonator json.RawMessage `json:"source_credentials"`
}

// isSelfContained reports whether the credentials hold their own secret.
func (h credentialsHeader) isSelfContained() bool {
	switch h.Type {
	case credentials.ServiceAccount, credentials.AuthorizedUser, credentials.ExternalAccountAuthorizedUser:
		return true
	case credentials.ImpersonatedServiceAccount:
		var inner credentialsHeader
		return json.Unmarshal(h.Impersonator, &inner) == nil && inner.Type != h.Type && inner.isSelfContained()
	default:
		return false
	}
}

// externalAccount is a file of Workload Identity Federation, as AIP-4117 has it.
type externalAccount struct {
	Audience         string `json:"audience"`
	SubjectTokenType string `json:"subject_token_type"`
	TokenURL         string `json:"token_url"`
	ImpersonationURL string `json:"service_account_impersonation_url"`
	Impersonation    struct {
		Seconds int `json:"token_lifetime_seconds"`
	} `json:"service_account_impersonation"`
	ClientID       string      `json:"client_id"`
	ClientSecret   string      `json:"client_secret"`
	QuotaProject   string      `json:"quota_project_id"`
	UserProject    string      `json:"workforce_pool_user_project"`
	UniverseDomain string      `json:"universe_domain"`
	Source         tokenSource `json:"credential_source"`
}

func (a externalAccount) withTokenFile(document *confine.Document, scopes []string) (*auth.Credentials, error) {
	return externalaccount.NewCredentials(&externalaccount.Options{
		Audience: a.Audience, SubjectTokenType: a.SubjectTokenType, TokenURL: a.TokenURL, Scopes: scopes,
		ServiceAccountImpersonationURL: a.ImpersonationURL, ServiceAccountImpersonationLifetimeSeconds: a.Impersonation.Seconds,
		ClientID: a.ClientID, ClientSecret: a.ClientSecret,
		QuotaProjectID: a.QuotaProject, WorkforcePoolUserProject: a.UserProject, UniverseDomain: a.UniverseDomain,
		SubjectTokenProvider: tokenFile{a.Source, document},
	})
}

type tokenSource struct {
	File   string `json:"file"`
	Format struct {
		Type  string `json:"type"`
		Field string `json:"subject_token_field_name"`
	} `json:"format"`
}

// tokenFile is read for each exchange, since its token is rotated.
type tokenFile struct {
	tokenSource
	namedBy *confine.Document
}

func (f tokenFile) SubjectToken(context.Context, *externalaccount.RequestOptions) (token string, _ error) {
	content, err := f.namedBy.ReadNamed(f.File, maxCredentialsSize)
	if err != nil || f.Format.Type != "json" {
		return string(bytes.TrimSpace(content)), err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(content, &fields) != nil || json.Unmarshal(fields[f.Format.Field], &token) != nil {
		return "", fmt.Errorf("%s is not JSON with a token under %q", f.File, f.Format.Field)
	}
	return token, nil
}
