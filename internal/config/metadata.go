package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
	"gopkg.in/yaml.v3"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/watcher/gce"
)

// The attributes that `metadata_config` lets in.
const (
	ConfigAttribute = "spot-agent-config"
	DryRunAttribute = "spot-agent-dry-run"
)

// How long a config waits for its attributes.
const (
	// ShortWait is all that a slow server may keep the VM unarmed, or a person waiting.
	ShortWait = 2 * time.Second
	// BootWait is for a restore or a job, which an outdated plan would set on the wrong work.
	BootWait = 30 * time.Second
)

// Metadata gives a config its attributes. It is called only for one that uses any, and always gives the same answer.
type Metadata func() (gce.Attributes, error)

var errOffline = errors.New("the metadata server is not asked")

// Offline leaves the attributes out. The plan that it gives can be checked, and not run.
var Offline Metadata = func() (gce.Attributes, error) { return gce.Attributes{}, errOffline }

// FromServer asks the metadata server, for up to wait.
func FromServer(ctx context.Context, wait time.Duration) Metadata {
	return sync.OnceValues(func() (gce.Attributes, error) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return gce.ReadAttributes(ctx)
	})
}

// OrOffline goes on as Offline does if there is no answer, and tells skipped why.
func (m Metadata) OrOffline(skipped func(error)) Metadata {
	return sync.OnceValues(func() (gce.Attributes, error) {
		attributes, err := m()
		if err != nil {
			skipped(err)
			return Offline()
		}
		return attributes, nil
	})
}

// Given stands in for the server.
func Given(attributes gce.Attributes) Metadata {
	return func() (gce.Attributes, error) { return attributes, nil }
}

// attributeReader gives one config its attributes, and notes what it has used.
type attributeReader struct {
	metadata Metadata
	// isLenient leaves it to each handler to fail for an attribute that it lacks.
	isLenient bool
	// names has those of every ${attr:NAME}.
	names []string
}

func unanswered(err error) error { return fmt.Errorf("the metadata server has not given it: %w", err) }

// trimmed drops what a file adds to a value that gcloud takes from it.
func trimmed(all gce.Attributes, name string) (value string, isSet bool) {
	value, isSet = all.Get(name)
	return strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF")), isSet
}

func (r *attributeReader) value(name string) (string, error) {
	r.names = append(r.names, name)
	all, err := r.metadata()
	value, isSet := trimmed(all, name)
	switch {
	case value != "" && !strings.ContainsRune(value, 0):
		return value, nil
	case r.isLenient || errors.Is(err, errOffline):
		return "", strictyaml.ErrUnbound
	case err != nil:
		return "", unanswered(err)
	case isSet:
		return "", errors.New("the attribute is empty, or holds a NUL character")
	}
	known := slices.Sorted(maps.Keys(all.Instance))
	hint := strictyaml.Hint(name, slices.AppendSeq(known, maps.Keys(all.Project)))
	if !strings.HasSuffix(hint, "?") {
		return "", errors.New("neither this VM nor its project has that attribute")
	}
	return "", errors.New("neither this VM nor its project has that attribute: " + hint)
}

func attributeLabel(name string) string { return "attribute " + name }

// IsInAttribute reports whether a problem, as it is printed, lies in an attribute and not in a file.
func IsInAttribute(problem string) bool { return strings.HasPrefix(problem, attributeLabel("")) }

// withAttribute adds the handlers of spot-agent-config after the files, if settings ask for them.
func (m Metadata) withAttribute(files []source, settings Settings) []source {
	if !settings.MetadataConfig {
		return files
	}
	attribute := source{name: attributeLabel(ConfigAttribute), isAttribute: true}
	all, err := m()
	text, isSet := all.Instance[ConfigAttribute]
	switch {
	case errors.Is(err, errOffline), err == nil && !isSet:
		return files
	case err != nil:
		attribute.fault = unanswered(err)
	default:
		attribute.data = append([]byte{}, text...)
	}
	return append(slices.Clip(files), attribute)
}

// readDryRun takes the spellings that a config's true and false have.
func readDryRun(all gce.Attributes) (isOn bool, _ error) {
	text, _ := trimmed(all, DryRunAttribute)
	if text == "" {
		return false, nil
	}
	d := &strictyaml.Decoder{}
	if d.Decode("", &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}, &isOn); d.Errors() == 0 {
		return isOn, nil
	}
	whose := "project's"
	if _, isOwn := all.Instance[DryRunAttribute]; isOwn {
		whose = "instance's"
	}
	return false, fmt.Errorf("the %s value %.80q is neither true nor false", whose, text)
}

// takeAttributes keeps what the config has used of them, and no more: the rest holds keys and scripts.
func (c *Config) takeAttributes(d *strictyaml.Decoder, r *attributeReader) {
	c.attributeNames = slices.Compact(slices.Sorted(slices.Values(r.names)))
	if !c.UsesAttributes() {
		return
	}
	all, err := r.metadata()
	if c.attributes, c.LacksAttributes = c.usedOf(all), err != nil; !c.MetadataConfig || err != nil {
		return
	}
	if c.isDryByAttribute, err = readDryRun(all); r.isLenient {
		return
	}
	about := func(name string) *strictyaml.Decoder {
		d.Enter(strictyaml.Scope{Position: strictyaml.Position{File: attributeLabel(name)}})
		return d
	}
	if _, isSet := all.Get(DryRunAttribute); err != nil {
		about(DryRunAttribute).Errorf(nil, "%v", err)
	} else if isSet && !c.isDryByAttribute && c.DryRun {
		about(DryRunAttribute).Warnf(nil, "it cannot turn off the `dry_run: true` of the main file")
	}
	for _, name := range slices.Sorted(maps.Keys(c.attributes.Instance)) {
		if meant := misspelt(name); meant != "" && !slices.Contains(c.attributeNames, name) {
			about(name).Warnf(nil, "it is ignored: did you mean %s?", meant)
		}
	}
	if _, isSet := all.Project[ConfigAttribute]; isSet {
		about(ConfigAttribute).Warnf(nil, "the project's is ignored: set it on the instance, or in its template")
	}
}

// misspelt returns the agent's attribute that a name is close to, or "".
func misspelt(name string) (meant string) {
	for _, own := range []string{ConfigAttribute, DryRunAttribute} {
		if name != own && levenshtein.ComputeDistance(strings.ReplaceAll(strings.ToLower(name), "_", "-"), own) <= 2 {
			return own
		}
	}
	return ""
}

// usedOf returns the attributes that bear on this config, each as the instance's.
func (c *Config) usedOf(all gce.Attributes) gce.Attributes {
	used := gce.Attributes{Instance: map[string]string{}, VM: all.VM}
	names := c.attributeNames
	if c.MetadataConfig {
		names = append(slices.Clip(names), DryRunAttribute)
		// One that is misspelt counts for its warning.
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(all.Instance)), maps.Keys(all.Project)) {
			if misspelt(name) != "" {
				used.Instance[name] = ""
			}
		}
		if text, isSet := all.Instance[ConfigAttribute]; isSet {
			used.Instance[ConfigAttribute] = text
		}
	}
	for _, name := range names {
		if value, isSet := all.Get(name); isSet {
			used.Instance[name] = value
		}
	}
	return used
}

// UsesAttributes reports whether a change of the VM's metadata can change the config.
func (c *Config) UsesAttributes() bool { return c.MetadataConfig || len(c.attributeNames) > 0 }

// IsCurrent reports whether the attributes that the config uses are still as it has them.
func (c *Config) IsCurrent(all gce.Attributes) bool {
	return maps.Equal(c.usedOf(all).Instance, c.attributes.Instance)
}

// WithDryRunOf returns the config with the VM's present spot-agent-dry-run, or c itself if that
// changes nothing. That switch has to work while something else keeps a new config out.
func (c *Config) WithDryRunOf(m Metadata) *Config {
	if !c.MetadataConfig {
		return c
	}
	all, err := m()
	isOn, mistake := readDryRun(all)
	if err != nil || mistake != nil || isOn == c.isDryByAttribute {
		return c
	}
	changed, plan := *c, *c.Plan
	changed.isDryByAttribute, changed.Plan, plan.DryRun = isOn, &plan, isOn || c.DryRun
	changed.attributes.Instance = map[string]string{}
	maps.Copy(changed.attributes.Instance, c.attributes.Instance)
	changed.attributes.Instance[DryRunAttribute] = fmt.Sprint(isOn)
	return &changed
}

// DryRunCause names what has turned the dry run on, or is "".
func (c *Config) DryRunCause() string {
	switch {
	case c.DryRun:
		return "the setting dry_run"
	case c.isDryByAttribute:
		return "the " + attributeLabel(DryRunAttribute)
	}
	return ""
}
