package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/action/template"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/turns"
)

// destination is a store's URL, in which a few variables are replaced.
type destination string

var errNoName = errors.New("it needs this VM's name and zone, which the metadata server has not given")

// destinationVariables stay the same from an upload to its restore.
var destinationVariables = []string{"SPOT_INSTANCE", "SPOT_ZONE", "SPOT_HANDLER"}

// UnmarshalText checks the URL with stand-ins for its variables.
func (u *destination) UnmarshalText(text []byte) error {
	*u = destination(strings.TrimSpace(string(text)))
	if scheme, rest, found := strings.Cut(string(*u), "://"); found {
		*u = destination(strings.ToLower(scheme) + "://" + strings.TrimRight(rest, "/"))
	}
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
