package gcs

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/googleapi"

	"spot-agent/internal/store"
)

const requesterPays = "the bucket is Requester Pays, and the agent names no project to bill"

var (
	errBadToken      = fmt.Errorf("%w: the token was refused", store.ErrDenied)
	errPolicy        = fmt.Errorf("%w by a policy of the organization or the bucket", store.ErrDenied)
	errRequesterPays = fmt.Errorf("%w: %s", store.ErrDenied, requesterPays)

	// unmetPrecondition matches what the service and its emulators say to the wrong generation.
	unmetPrecondition = regexp.MustCompile(`(?i)^$|^precondition failed\.?$|pre-?conditions you specified did not hold`)
)

func requesterPaysRemedy(bucket string) string {
	return fmt.Sprintf("use another bucket, or have its owner run `gcloud storage buckets update gs://%s --no-requester-pays`", bucket)
}

// classify shortens the service's errors and marks the lasting ones.
// See https://cloud.google.com/storage/docs/retry-strategy.
func classify(err error) error {
	var (
		reply *googleapi.Error
		token *auth.Error
	)
	switch {
	case errors.As(err, new(metadata.NotDefinedError)):
		return lasting{fmt.Errorf("%w: this VM has no service account", store.ErrDenied)}
	case errors.As(err, &token) && token.Response != nil && !token.Temporary():
		return lasting{fmt.Errorf("%w: %w", store.ErrDenied, token)}
	case errors.As(err, &reply):
		return classifyReply(reply)
	}
	if request, direct := err.(*url.Error); direct {
		return request.Err
	}
	return err
}

// See https://cloud.google.com/storage/docs/json_api/v1/status-codes.
func classifyReply(reply *googleapi.Error) error {
	reply = withMessage(reply)
	message := reply.Message
	text := fmt.Sprintf("HTTP %d", reply.Code)
	if message != "" {
		text += fmt.Sprintf(" %.300q", message)
	}
	refused := func(kind error) error { return lasting{fmt.Errorf("%w (%s)", kind, text)} }
	switch code := reply.Code; {
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		return errors.New(text)
	case code == http.StatusNotFound:
		return refused(store.ErrNotFound)
	case code == http.StatusPreconditionFailed && unmetPrecondition.MatchString(message) && !hasReason(reply, "orgPolicyConstraintFailed"):
		return refused(store.ErrConflict)
	case code == http.StatusPreconditionFailed:
		// The reason does not tell: a policy's can be conditionNotMet too.
		return refused(errPolicy)
	case code == http.StatusUnauthorized:
		return refused(errBadToken)
	case code == http.StatusForbidden:
		return refused(store.ErrDenied)
	case code == http.StatusRequestedRangeNotSatisfiable:
		return refused(store.ErrCorrupt)
	case code == http.StatusBadRequest && (hasReason(reply, "userProjectMissing") || strings.Contains(strings.ToLower(message), "requester pays")):
		return lasting{fmt.Errorf("%w; %s", errRequesterPays, requesterPaysRemedy("BUCKET"))}
	case code == http.StatusBadRequest && strings.Contains(message, "CRC32C"):
		return fmt.Errorf("%w (%s)", store.ErrCorrupt, text)
	default:
		return lasting{errors.New(text)}
	}
}

// withMessage reads the body of a refused download, which the client leaves as it
// came: JSON or plain text. A page of HTML gives no message.
func withMessage(reply *googleapi.Error) *googleapi.Error {
	body := strings.TrimSpace(reply.Body)
	if reply.Message != "" || body == "" || body[0] == '<' {
		return reply
	}
	var document struct{ Error googleapi.Error }
	if json.Unmarshal([]byte(body), &document) != nil {
		document.Error.Message = body
	}
	document.Error.Code = reply.Code
	return &document.Error
}

func hasReason(reply *googleapi.Error, reason string) bool {
	return slices.ContainsFunc(reply.Errors, func(item googleapi.ErrorItem) bool { return item.Reason == reason })
}
