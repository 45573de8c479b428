package gcs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	storage "google.golang.org/api/storage/v1"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/watcher/gce"
)

// The permissions that uploads, restores and pruning need, besides listing.
const (
	mayCreate = "storage.objects.create"
	mayDelete = "storage.objects.delete"
	mayGet    = "storage.objects.get"
)

// deepestName stands for the names that the agent adds to a prefix.
const deepestName = "first-folder/second-folder/object"

var errNoBucket = errors.New("the bucket does not exist")

// Diagnose checks the VM's access scopes, then what the bucket grants.
func Diagnose(ctx context.Context, at store.Location) []finding.Finding {
	if err := refusePlaceholder(at, store.Options{}); err != nil {
		return []finding.Finding{finding.Failed("bucket", err.Error(), "`gcloud storage buckets create` makes one")}
	} else if hasReadOnlyScopes(ctx) {
		return []finding.Finding{finding.Failed("scope", "this VM's access scopes do not allow writing to Cloud Storage, whatever its roles",
			"create the VM with --scopes=cloud-platform, or stop it and use `gcloud compute instances set-service-account`")}
	}
	b, err := open(at, store.Options{})
	if err != nil {
		return []finding.Finding{judgeAccess(at, nil, err)}
	}
	defer b.CloseIdleConnections()
	lacking, err := b.missingPermissions(ctx)
	findings := []finding.Finding{judgeAccess(at, lacking, err)}
	if err := b.checkName(ctx, b.prefix+deepestName); err != nil {
		findings = append(findings, finding.Failed("prefix", fmt.Sprintf("%s leaves no room for the agent's two levels of folders: %v", at, err), "shorten the prefix"))
	}
	return findings
}

// hasReadOnlyScopes reports whether the agent uses this VM's service account and
// the VM's access scopes forbid writing to Cloud Storage, as the default ones
// do whatever IAM grants. It is false when the metadata server does not say.
func hasReadOnlyScopes(ctx context.Context) bool {
	if credentialsFile() != "" {
		return false
	}
	scopes, err := gce.Library().GetWithContext(ctx, gce.Scopes)
	return err == nil && !slices.ContainsFunc(strings.Fields(scopes), func(scope string) bool {
		return scope == storage.CloudPlatformScope || scope == storage.DevstorageReadWriteScope || scope == storage.DevstorageFullControlScope
	})
}

func judgeAccess(at store.Location, lacking []string, err error) finding.Finding {
	const grant = "give the VM's service account roles/storage.objectUser on the bucket"
	problem := fmt.Sprintf("%s: %v", at, err)
	if err == nil {
		problem = fmt.Sprintf("%s: the bucket does not grant %s", at, strings.Join(lacking, ", "))
	}
	switch {
	case err == nil && len(lacking) == 0:
		return finding.Passed("bucket", "%s can be written, read and pruned", at)
	case slices.Equal(lacking, []string{mayGet}):
		return finding.Warned("bucket", problem+", so only objects' own ACLs can allow reading", grant)
	case err == nil:
		return finding.Failed("bucket", problem, grant+"; a grant on the prefix alone does not show here, so prove that with `spot-agent save`")
	case errors.Is(err, store.ErrNotFound): // as from an emulator
		return finding.Warned("bucket", fmt.Sprintf("%s exists, but its server does not say who may write", at), "run `spot-agent save`")
	case errors.Is(err, errNoBucket):
		return finding.Failed("bucket", problem, "create the bucket, or correct `upload`")
	case errors.Is(err, errRequesterPays):
		return finding.Failed("bucket", fmt.Sprintf("%s: %s", at, requesterPays), requesterPaysRemedy(at.Bucket))
	case errors.Is(err, errPolicy):
		return finding.Failed("bucket", problem, "meet the policy that the message names, or ask its administrator for an exception; no role overrides it")
	case errors.Is(err, errBadToken):
		return finding.Failed("bucket", problem, "check that the service account is enabled, and that its key, if a file gives one, is still valid")
	case errors.Is(err, store.ErrDenied):
		return finding.Failed("bucket", problem, grant)
	}
	return finding.Failed("bucket", problem, "check the credentials, and the route to Cloud Storage: a VM with no external address needs Private Google Access")
}

// missingPermissions asks about the whole bucket, which needs no permission.
func (b *bucket) missingPermissions(ctx context.Context) ([]string, error) {
	// Few names start like this, so the listing is short.
	if err := b.List(ctx, "spot-agent-", func(store.Object) {}); errors.Is(err, store.ErrNotFound) {
		return nil, errNoBucket
	} else if err != nil {
		return nil, fmt.Errorf("cannot list (storage.objects.list): %w", err)
	}
	needed := []string{mayCreate, mayDelete, mayGet}
	var held *storage.TestIamPermissionsResponse
	err := b.retry(ctx, func(ctx context.Context, _ watchdog) (err error) {
		held, err = b.buckets.TestIamPermissions(b.name, needed).Context(ctx).Do()
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(needed, func(p string) bool { return slices.Contains(held.Permissions, p) }), nil
}
