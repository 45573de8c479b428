package recipes

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// uploadLine holds a recipe's prefix in the sample bucket.
	uploadLine = regexp.MustCompile(`(?m)^    upload: gs://my-bucket(/\S+).*$`)
	// uploadKeys are `upload` and the key that needs it.
	uploadKeys = regexp.MustCompile(`(?m)^    ((?:upload|restore): )`)
)

// Uploading returns those of the recipes that can upload.
func Uploading(recipes []Recipe) []Recipe {
	return slices.DeleteFunc(slices.Clone(recipes), func(r Recipe) bool { return !uploadLine.MatchString(r.text()) })
}

// withStore has handlers upload below store. With none it turns their upload into comments:
// anyone may own the sample bucket, and would get the job's files and choose what it restores.
func withStore(handlers, store string) string {
	if store == "" {
		handlers = uploadLine.ReplaceAllString(handlers,
			"    # EDIT: saves stay on this disk until you name your bucket, and take the # off these two keys.\n    upload: gs://YOUR_BUCKET$1")
		return uploadKeys.ReplaceAllString(handlers, "    # $1")
	}
	return uploadLine.ReplaceAllStringFunc(handlers, func(line string) string {
		prefix := uploadLine.FindStringSubmatch(line)[1]
		return "    upload: " + strconv.Quote(strings.TrimRight(strings.TrimSpace(store), "/")+prefix)
	})
}
