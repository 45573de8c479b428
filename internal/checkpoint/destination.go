package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/action/template"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/turns"
)

// destination is a store's URL, in which a few variables are replaced.
type destination string

var errNoName = errors.New("it needs this VM's name and zone, which the metadata server has not given")

// destinationVariables stay the same from an upload to its restore.
var destinationVariables = []string{"SPOT_INSTANCE", "SPOT_ZONE", "SPOT_HANDLER"}

func tidyURL(url string) string {
	if scheme, rest, found := strings.Cut(strings.TrimSpace(url), "://"); found {
		return strings.ToLower(scheme) + "://" + strings.TrimRight(rest, "/")
	}
	return url
}

// ParseURL reads a store's URL as people type it. It replaces no variable.
func ParseURL(url string) (store.Location, error) { return backend.Parse(tidyURL(url)) }

// folderOf is empty for a store that is no local folder.
func folderOf(at store.Location) string {
	if at.Scheme == "" || at.Bucket != "" {
		return ""
	}
	return confine.RealPath(filepath.Clean("/" + at.Prefix))
}

// PathInFolder returns where a store lies in a local folder: "." if it is that folder,
// and "" if it is elsewhere.
func PathInFolder(at store.Location, folder string) string {
	below, err := filepath.Rel(confine.RealPath(folder), folderOf(at))
	if folderOf(at) == "" || err != nil || !filepath.IsLocal(below) {
		return ""
	}
	return below
}

// UnmarshalText checks the URL with stand-ins for its variables.
func (u *destination) UnmarshalText(text []byte) error {
	*u = destination(tidyURL(string(text)))
	for _, name := range template.Text(*u).Names() {
		if !slices.Contains(destinationVariables, name) {
			return fmt.Errorf("a restore could not find ${%s} again: use ${SPOT_INSTANCE}, ${SPOT_ZONE} or ${SPOT_HANDLER}", name)
		}
	}
	if strings.Contains(template.Text(*u).WithPlaceholdersAs(""), "$") {
		return fmt.Errorf("write a variable in full, as in ${SPOT_INSTANCE}")
	}
	_, err := u.locate("handler", event.Instance{Name: "instance", Zone: "zone"})
	return err
}

// await is locate that waits for as much of the VM as the URL needs.
func (u destination) await(ctx context.Context, handler string, identify func() event.Instance) (store.Location, error) {
	var instance event.Instance
	for pauses := async.NewBackoff(5*time.Millisecond, time.Second); u.lacks(instance); {
		if instance = identify(); u.lacks(instance) && pauses.Sleep(ctx) != nil {
			break
		}
	}
	location, err := u.locate(handler, instance)
	if err != nil {
		return location, fmt.Errorf("%s: %w", u, err)
	}
	return location, nil
}

func (u destination) locate(handler string, instance event.Instance) (store.Location, error) {
	if u.lacks(instance) {
		return store.Location{}, errNoName
	}
	url, err := template.Text(u).Expand(&turns.Turn{Handler: handler, Instance: func() event.Instance { return instance }}, nil)
	if err != nil {
		return store.Location{}, err
	}
	return backend.Parse(url)
}

// lacks reports whether the URL needs something of the VM that is not known.
func (u destination) lacks(instance event.Instance) bool {
	names := template.Text(u).Names()
	return instance.Name == "" && slices.Contains(names, "SPOT_INSTANCE") || instance.Zone == "" && slices.Contains(names, "SPOT_ZONE")
}
