package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/action/template"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

// Check reports mistakes in the keys, and adds the Saver to the config's Savers.
func (s *Saver) Check(c *handlers.Config, ask *handlers.Action) {
	s.ask, s.optional, s.history.Handler, s.pruneNow = ask, c.Optional, c.Name, make(chan struct{}, 1)
	if strings.ContainsAny(string(s.Path), "*?") {
		c.Errorf(&s.Path, "path takes a file or a folder, not a pattern")
	}
	if !c.Faulty() {
		s.checkUpload(c)
		s.checkEvery(c)
	}
	all := handlers.Shared[Savers](c)
	if s.Upload != "" && s.Path != "" {
		s.checkOverlaps(c, *all)
	}
	*all = append(*all, s)
}

func (s *Saver) checkEvery(c *handlers.Config) {
	switch ask := s.ask.Keys(); {
	case !c.Has(&s.Every):
	case s.Every == 0:
		c.Errorf(&s.Every, "every 0s is no interval: leave `every` out to save only in events")
	case ask.Stop:
		c.Errorf(&s.Every, "`every` would end the workload each time, because of `stop`: use an ask that leaves it running")
	case ask.UntilExit:
		c.Errorf(&s.Every, "`every` would end the workload each time, because of `until: {exit: true}`: use `until: {file: PATH}`")
	case ask.Signal != "" && !ask.Until:
		c.Errorf(&s.Every, "`every` needs evidence that a checkpoint is complete: add `until: {file: PATH}`")
	case ask.SignalEnds:
		c.Warnf(&s.Every, "%s ends most programs, and `every` sends it every %s", ask.Signal, humanize.Duration(s.Every))
	}
}

func (s *Saver) checkUpload(c *handlers.Config) {
	if s.Upload == "" {
		if s.Restore {
			c.Errorf(&s.Restore, "`restore` needs an `upload` to restore from")
		}
		if c.Has(&s.Keep) {
			c.Errorf(&s.Keep, "`keep` counts uploaded checkpoints, so it needs an `upload`")
		}
		return
	}
	if s.Path == "" {
		c.Errorf(&s.Upload, "`upload` needs a `path` to send")
	}
	if ask := s.ask.Keys(); ask.Signal != "" && !ask.Until {
		c.Errorf(&s.Upload, "`upload` after a signal needs evidence, or it would send a half-written checkpoint: add `until: {file: PATH}`")
	}
	if c.Has(&s.Keep) && (s.Keep < 1 || s.Keep > archive.MaxKeep) {
		c.Errorf(&s.Keep, "keep takes a number from 1 to %d, not %d", archive.MaxKeep, s.Keep)
	}
}

// checkOverlaps reports an upload that would get in the way of an earlier handler's, or
// of the agent's own files.
func (s *Saver) checkOverlaps(c *handlers.Config, earlier Savers) {
	if confine.IsWithin(c.StateDir, string(s.Path)) {
		c.Errorf(&s.Path, "path holds state_dir %s, which changes during every upload: move one of them", c.StateDir)
	}
	s.place, _ = s.Upload.locate(s.Name(), event.Instance{Name: "the-instance", Zone: "the-zone"})
	for _, other := range earlier {
		if other.place == s.place && s.place != (store.Location{}) {
			c.Errorf(&s.Upload, "handler %q uploads there too, and each would replace the other's checkpoint: give each its own prefix", other.Name())
		}
		if s.Restore && other.Restore && other.Path != "" && (confine.IsWithin(string(s.Path), string(other.Path)) || confine.IsWithin(string(other.Path), string(s.Path))) {
			c.Errorf(&s.Restore, "handler %q restores %s, so one restore would undo the other", other.Name(), other.Path)
		}
	}
}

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
