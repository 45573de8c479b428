package action

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/docker"
	"spot-agent/internal/proc"
)

var containerName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// containers selects Docker containers: those named, or those with all the labels.
type containers struct {
	Name  []string `yaml:"name"`
	Label []string `yaml:"label"`
}

// DecodeYAML reads the keys, or bare names.
func (c *containers) DecodeYAML(d *strictyaml.Decoder, node *yaml.Node) {
	before := d.Errors()
	if node.Kind == yaml.MappingNode {
		d.Fill(d.Pairs(node, true), c)
	} else {
		d.Decode("container", node, &c.Name)
	}
	if d.Errors() > before {
		return
	}
	if (len(c.Name) == 0) == (len(c.Label) == 0) {
		d.Reject(node, "container takes either names or `{label: KEY=VALUE}`")
	}
	for i, name := range c.Name {
		// `docker inspect` shows a name with a slash before it.
		if c.Name[i] = strings.TrimPrefix(strings.TrimSpace(name), "/"); !containerName.MatchString(c.Name[i]) {
			d.Reject(node, "%q is not a container's name; for several, give a list or `{label: KEY=VALUE}`", name)
		}
	}
	for i, label := range c.Label {
		key, value, valued := strings.Cut(label, "=")
		if c.Label[i] = strings.TrimSpace(key); c.Label[i] == "" {
			d.Reject(node, "label %q is neither KEY nor KEY=VALUE", label)
		} else if valued {
			c.Label[i] += "=" + strings.TrimSpace(value)
		}
	}
}

func (c *containers) describe() string {
	switch {
	case len(c.Label) > 0:
		return "the containers labelled " + strings.Join(c.Label, " and ")
	case len(c.Name) > 1:
		return "the containers " + strings.Join(c.Name, ", ")
	}
	return "the container " + strings.Join(c.Name, "")
}

func (c *containers) selects(container docker.Container) bool {
	if len(c.Label) == 0 {
		return slices.Contains(c.Name, container.Name)
	}
	return !slices.ContainsFunc(c.Label, func(label string) bool {
		key, want, valued := strings.Cut(label, "=")
		got, has := container.Labels[key]
		return !has || valued && got != want
	})
}

// selection is what a containers found running, and the names that it did not.
type selection struct {
	Found  []docker.Container `json:"found"`
	Absent []string           `json:"absent,omitempty"`
}

// someAbsent says that some of the targets are not running, though others are.
// Those others are still asked.
type someAbsent string

func (s someAbsent) Error() string { return string(s) }
func (someAbsent) Unwrap() error   { return proc.ErrNotRunning }

func (s selection) absence() error {
	if len(s.Absent) == 0 {
		return nil
	}
	return someAbsent("no running container is named " + strings.Join(s.Absent, " or "))
}

func namesOf(found []docker.Container) []string {
	names := make([]string, len(found))
	for i, container := range found {
		names[i] = container.Name
	}
	return names
}

// find returns at least one container.
func (c *containers) find(ctx context.Context) (engine *docker.Engine, s selection, err error) {
	engine = docker.Local()
	if s.Found, err = engine.Running(ctx); err != nil {
		return nil, s, err
	}
	s.Found = slices.DeleteFunc(s.Found, func(container docker.Container) bool { return !c.selects(container) })
	found := namesOf(s.Found)
	s.Absent = slices.DeleteFunc(slices.Clone(c.Name), func(name string) bool { return slices.Contains(found, name) })
	if len(s.Found) == 0 {
		return nil, s, fmt.Errorf("%s: %w", c.describe(), proc.ErrNotRunning)
	}
	return engine, s, nil
}

// processes returns the first process of each container. Along with some, its
// error may be a someAbsent.
//
// The engine is not asked to pass a signal on, because it would take that for a
// manual stop and leave an unless-stopped container down after the next boot.
func (c *containers) processes(ctx context.Context) ([]proc.Process, error) {
	engine, s, err := c.find(ctx)
	if err != nil {
		return nil, err
	}
	found := make([]proc.Process, len(s.Found))
	err = errors.Join(eachContainer(s.Found, func(i int) (err error) {
		found[i], err = engine.MainProcess(ctx, s.Found[i])
		return err
	})...)
	if found = slices.DeleteFunc(found, func(p proc.Process) bool { return p.PID == 0 }); len(found) == 0 {
		return nil, err
	} else if err != nil {
		return found, someAbsent(errors.Join(err, s.absence()).Error())
	}
	return found, s.absence()
}

// eachContainer calls do for all at once, and returns the errors that there were.
func eachContainer(found []docker.Container, do func(i int) error) []error {
	errs := make([]error, len(found))
	var group sync.WaitGroup
	for i, container := range found {
		group.Go(func() {
			if err := do(i); err != nil {
				errs[i] = fmt.Errorf("container %s: %w", container.Name, err)
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}
