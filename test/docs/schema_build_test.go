package docs

import (
	"encoding"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

type schema = jsonschema.Schema

var markdownLink = regexp.MustCompile(`\[([^][]+)\]\(.+?\)`)

// scalar is any single value: the agent reads `7` and `true` as text where it wants text.
func scalar() *schema { return &schema{Types: []string{"string", "number", "boolean"}} }

func oneOrMore(item func() *schema) *schema {
	return &schema{AnyOf: []*schema{item(), {Type: "array", Items: item()}}}
}

func reference(name string) *schema { return &schema{Ref: "#/definitions/" + name} }

// schemaBuilder derives the schema from the structs that the config is read into.
type schemaBuilder struct {
	t           *testing.T
	definitions map[string]*schema
	defaults    defaults
}

func buildSchema(t *testing.T) *schema {
	b := &schemaBuilder{t, map[string]*schema{}, readDefaults(t)}
	root := b.object("", &config.Settings{})
	root.Schema, root.Title, root.Definitions = "http://json-schema.org/draft-07/schema#", "spot-agent config", b.definitions
	b.definitions["handler"] = b.handler()
	b.add(root, "", "handlers", oneOrMore(func() *schema { return reference("handler") }))
	root.Properties["handlers"].AnyOf = append(root.Properties["handlers"].AnyOf, &schema{Type: "null"})
	return root
}

// handler has the keys of every type, and ties each to the types that take it.
func (b *schemaBuilder) handler() *schema {
	kinds := plugin.Type("").Choices()
	all := []any{&plugin.Spec{}}
	for _, kind := range kinds {
		all = append(all, plugin.Type(kind).New().Targets()...)
	}
	handler := b.object("handler.", all...)
	handler.Required, handler.DependencySchemas = []string{"name"}, map[string]*schema{}
	for _, field := range strictyaml.Fields(all[1:]...) {
		takers := slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return !plugin.Type(kind).Takes(field.Key) })
		if len(takers) < len(kinds) {
			rule := &schema{Properties: map[string]*schema{"type": enum(takers)}}
			if !slices.Contains(takers, "hook") { // the default type
				rule.Required = []string{"type"}
			}
			if handler.DependencySchemas[field.Key] == nil && rule.Required != nil {
				handler.Properties[field.Key].Description += " Only for the type " + strings.Join(takers, " or ") + "."
			}
			handler.DependencySchemas[field.Key] = rule
		}
	}
	return handler
}

func enum(choices []string) *schema {
	s := &schema{}
	for _, choice := range choices {
		s.Enum = append(s.Enum, choice)
	}
	return s
}

func (b *schemaBuilder) object(prefix string, targets ...any) *schema {
	object := &schema{Type: "object", Properties: map[string]*schema{}, AdditionalProperties: &schema{Not: &schema{}}}
	for _, field := range strictyaml.Fields(targets...) {
		if object.Properties[field.Key] == nil {
			b.add(object, prefix, field.Key, b.value(field.Value.Type()))
		}
	}
	return object
}

func (b *schemaBuilder) add(object *schema, prefix, key string, value *schema) {
	if value.Ref != "" { // draft 7 ignores what stands beside a reference
		value = &schema{AllOf: []*schema{value}}
	}
	value.Description = markdownLink.ReplaceAllString(meanings[prefix+key], "$1")
	if preset := b.defaults[prefix+key]; preset != "" {
		value.Description += " Default: " + preset + "."
	}
	object.Properties[key], object.PropertyOrder = value, append(object.PropertyOrder, key)
}

// define returns a reference to a shape that is written once.
func (b *schemaBuilder) define(name string, shape func() *schema) *schema {
	if b.definitions[name] == nil {
		b.definitions[name] = shape()
	}
	return reference(name)
}

// value follows the cases of strict.Decoder.
func (b *schemaBuilder) value(t reflect.Type) *schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	target := reflect.New(t).Interface()
	keys := func() *schema { return b.object(t.Name()+".", target) }
	switch t.String() {
	case "time.Duration":
		return b.define("duration", func() *schema {
			return &schema{Types: []string{"string", "number"}, Minimum: new(0.0), Pattern: `^ *([0-9.]+|([0-9.]+ *([nuµmNUM]?[sS]|[mMhH]) *)+) *$`}
		})
	case "action.signal":
		return &schema{Types: []string{"string", "integer"}, Examples: []any{"SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2"}}
	case "action.Command", "job.Command":
		return b.define(strings.ToLower(t.Name()), func() *schema { return oneOrMore(scalar) })
	case "template.JSON":
		return &schema{Types: []string{"object", "array", "string", "number", "boolean"}}
	case "action.request":
		return b.define(strings.ToLower(t.Name()), func() *schema { return &schema{AnyOf: []*schema{{Type: "string"}, keys()}} })
	case "action.containers":
		return b.define(strings.ToLower(t.Name()), func() *schema { return &schema{AnyOf: append(oneOrMore(scalar).AnyOf, keys())} })
	}
	switch target := target.(type) {
	case strictyaml.Custom:
		b.t.Fatalf("%s reads its own YAML: give it a case here", t)
	case strictyaml.Enum:
		return enum(target.Choices())
	case encoding.TextUnmarshaler:
		return scalar()
	}
	switch t.Kind() {
	case reflect.Slice:
		return oneOrMore(func() *schema { return b.value(t.Elem()) })
	case reflect.Map:
		return &schema{Type: "object", AdditionalProperties: b.value(t.Elem())}
	case reflect.Struct:
		return keys()
	case reflect.Bool:
		return &schema{Type: "boolean"}
	case reflect.Int:
		return &schema{Type: "integer"}
	}
	return scalar()
}
