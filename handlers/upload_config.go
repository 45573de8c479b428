package handlers

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
)

// destination is a gs:// URL, in which a few variables are replaced.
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
	for _, name := range template(*u).names() {
		if !slices.Contains(destinationVariables, name) {
			return fmt.Errorf("a restore could not find ${%s} again: use ${SPOT_INSTANCE}, ${SPOT_ZONE} or ${SPOT_HANDLER}", name)
		}
	}
	if strings.Contains(placeholder.ReplaceAllString(string(*u), ""), "$") {
		return fmt.Errorf("write a variable in full, as in ${SPOT_INSTANCE}")
	}
	_, err := u.locate("handler", event.Instance{Name: "instance", Zone: "zone"})
	return err
}

func (u destination) locate(handler string, instance event.Instance) (store.Location, error) {
	if u.lacks(instance) {
		return store.Location{}, errNoName
	}
	url, err := template(u).expand(&Turn{Handler: handler, Instance: instance}, nil)
	if err != nil {
		return store.Location{}, err
	}
	return backend.Parse(url)
}

// lacks reports whether the URL needs something of the VM that is not known.
func (u destination) lacks(instance event.Instance) bool {
	names := template(u).names()
	return instance.Name == "" && slices.Contains(names, "SPOT_INSTANCE") || instance.Zone == "" && slices.Contains(names, "SPOT_ZONE")
}

func (h *checkpoint) prepareUpload(d *strictyaml.Decoder) {
	if h.Upload == "" {
		if h.Restore {
			d.Errorf(&h.Restore, "`restore` needs an `upload` to restore from")
		}
		if d.Has(&h.Keep) {
			d.Errorf(&h.Keep, "`keep` counts uploaded checkpoints, so it needs an `upload`")
		}
		return
	}
	if h.Path == "" {
		d.Errorf(&h.Upload, "`upload` needs a `path` to send")
	}
	if h.Signal != 0 && h.Until == nil {
		d.Errorf(&h.Upload, "`upload` after a signal needs evidence, or it would send a half-written checkpoint: add `until: {file: PATH}`")
	}
	if d.Has(&h.Keep) && (h.Keep < 1 || h.Keep > archive.MaxKeep) {
		d.Errorf(&h.Keep, "keep takes a number from 1 to %d, not %d", archive.MaxKeep, h.Keep)
	}
}

// CheckUploads reports uploads that would get in the way of one another, or of
// the agent's own files.
func CheckUploads(d *strictyaml.Decoder, specs []*Spec, stateDir string) {
	var earlier []*checkpoint
	places := map[store.Location]*checkpoint{}
	for _, spec := range specs {
		h, ok := spec.Handler.(*checkpoint)
		if !ok || h.Upload == "" || h.Path == "" {
			continue
		}
		d.Enter(spec.Scope)
		if isWithin(stateDir, string(h.Path)) {
			d.Errorf(&h.Path, "path holds state_dir %s, which changes during every upload: move one of them", stateDir)
		}
		place, err := h.Upload.locate(spec.Name, event.Instance{Name: "the-instance", Zone: "the-zone"})
		if other := places[place]; other != nil && err == nil {
			d.Errorf(&h.Upload, "handler %q uploads there too, and each would replace the other's checkpoint: give each its own prefix", other.spec.Name)
		}
		for _, other := range earlier {
			if h.Restore && other.Restore && (isWithin(string(h.Path), string(other.Path)) || isWithin(string(other.Path), string(h.Path))) {
				d.Errorf(&h.Restore, "handler %q restores %s, so one restore would undo the other", other.spec.Name, other.Path)
			}
		}
		places[place], earlier = h, append(earlier, h)
	}
}

func isWithin(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}
