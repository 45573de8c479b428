package strictyaml

import (
	"encoding"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/ui/humanize"
)

// Path is a file's name, made absolute with Decoder.Dir.
type Path string

// Enum is a string type with a fixed set of lower-case values.
type Enum interface{ Choices() []string }

// Decode reads node into what target points to. key names it in messages.
func (d *Decoder) Decode(key string, node *yaml.Node, target any) {
	d.decode(key, resolve(node), reflect.ValueOf(target).Elem())
}

func (d *Decoder) decode(key string, node *yaml.Node, value reflect.Value) {
	target := value.Addr().Interface()
	if d.positions == nil {
		d.positions = map[any]Position{}
	}
	d.positions[target] = d.PositionOf(node)
	_, isText := target.(encoding.TextUnmarshaler)
	if raw, ok := target.(**yaml.Node); ok {
		*raw = node
		return
	}
	custom, isCustom := target.(Custom)
	switch kind := value.Kind(); {
	case isNull(node) && strings.HasSuffix(key, "…"):
		d.Reject(node, "%s has no value: put a colon and a space between name and value", key)
	case isNull(node):
		d.Reject(node, "%s has no value", key)
	case !strings.HasPrefix(node.ShortTag(), "!!") || node.Tag == "!":
		d.Reject(node, "%s: YAML reads a leading ! as a tag: put the value in quotes", key)
	case isCustom:
		custom.DecodeYAML(d, node)
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		d.decode(key, node, value.Elem())
	case kind == reflect.Slice:
		items := Items(node)
		value.Set(reflect.MakeSlice(value.Type(), len(items), len(items)))
		for i, item := range items {
			d.decode(key, item, value.Index(i))
		}
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		for _, pair := range d.Pairs(node, false) {
			item := reflect.New(value.Type().Elem()).Elem()
			d.decode(KeyName(pair.Key.Value), pair.Value, item)
			value.SetMapIndex(reflect.ValueOf(pair.Key.Value), item)
		}
	case kind == reflect.Struct && !isText:
		if node.Kind != yaml.MappingNode {
			d.Reject(node, "%s takes keys, as in `%s: {%s: …}`, not %s", key, key, Fields(target)[0].Key, describe(node))
			return
		}
		d.Fill(d.Pairs(node, true), target)
	case node.Kind != yaml.ScalarNode:
		d.Reject(node, "%s takes a single value, not %s", key, describe(node))
	default:
		if err := d.scalar(node.Value, value); err != nil {
			d.Reject(node, "%s: %v", key, err)
		}
	}
}

func (d *Decoder) scalar(text string, value reflect.Value) (err error) {
	word := strings.ToLower(strings.TrimSpace(text))
	if strings.ContainsRune(text, 0) {
		return fmt.Errorf("the value holds a NUL character")
	}
	switch target := value.Addr().Interface().(type) {
	case *regexp.Regexp:
		pattern, err := d.regexp(text)
		if err != nil {
			return err
		}
		*target = *pattern
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case Enum:
		if !slices.Contains(target.Choices(), word) {
			return fmt.Errorf("unknown value %q: %s", text, Hint(word, target.Choices()))
		}
		value.SetString(word)
	case *time.Duration:
		// A bad value leaves the default, so that later checks do not repeat the mistake.
		duration, err := humanize.ParseDuration(text)
		if err != nil {
			return err
		}
		*target = duration
	case *Path:
		*target, err = d.path(text)
	case *bool:
		*target = slices.Contains([]string{"true", "yes", "on", "y", "1"}, word)
		if !*target && !slices.Contains([]string{"false", "no", "off", "n", "0"}, word) {
			return fmt.Errorf("%q is neither true nor false", text)
		}
	case *int:
		if *target, err = strconv.Atoi(strings.TrimSuffix(word, ".0")); err != nil {
			return fmt.Errorf("%q is not a whole number", text)
		}
	default:
		value.SetString(text)
	}
	return err
}

func (d *Decoder) path(text string) (Path, error) {
	switch {
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("the path is empty")
	case strings.HasPrefix(text, "~") || strings.HasPrefix(text, "$") || strings.Contains(text, "${"):
		return "", fmt.Errorf("~ and variables are not expanded in %q: write the full path", text)
	case strings.Contains(text, "://"):
		return "", fmt.Errorf("%q is a URL, not a path on this machine", text)
	case filepath.IsAbs(text):
		return Path(filepath.Clean(text)), nil
	}
	return Path(filepath.Join(d.Dir, text)), nil
}
