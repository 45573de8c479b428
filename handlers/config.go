package handlers

import (
	"fmt"
	"reflect"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

// Path is a key that names a file. A relative one starts at the config's folder.
type Path string

// IsPath tells the config's reader so.
func (Path) IsPath() {}

// Config is a handler's entry in the config, for the length of Check. Its methods take
// a field by its address, and find its file and line: c.Errorf(&h.Size, …).
type Config struct {
	// Name and Optional are the keys that every handler has.
	Name     string
	Optional bool
	// StateDir is the setting state_dir.
	StateDir string

	checking *plugin.Checking
}

// about lends use the config's reader, for a question about a field.
func (c *Config) about(field any, use func(*strictyaml.Decoder)) {
	if field != nil && reflect.TypeOf(field).Kind() != reflect.Pointer {
		panic("a field is named by its address, as in &h.Size")
	}
	c.checking.Do(func(d *strictyaml.Decoder, _ *plugin.Loader) { use(d) })
}

// Errorf reports a mistake at a field, or at the handler if field is nil.
func (c *Config) Errorf(field any, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	c.about(field, func(d *strictyaml.Decoder) { d.Errorf(field, "%s", message) })
}

// Warnf is Errorf for what is allowed but probably not meant.
func (c *Config) Warnf(field any, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	c.about(field, func(d *strictyaml.Decoder) { d.Warnf(field, "%s", message) })
}

// Has reports whether the config gave the field, even with a bad value.
func (c *Config) Has(field any) (given bool) {
	c.about(field, func(d *strictyaml.Decoder) { given = d.Has(field) })
	return given
}

// Faulty reports whether a key of this handler could not be read. A check that would
// only repeat that mistake as something missing should then keep quiet.
func (c *Config) Faulty() (faulty bool) {
	c.about(nil, func(d *strictyaml.Decoder) { faulty = d.Faulty() })
	return faulty
}

// Shared returns the one T that all handlers of this config see, for checks that span
// them. It starts as the zero value, and handlers are checked in the config's order.
func Shared[T any](c *Config) *T {
	shared := new(T)
	c.checking.Do(func(_ *strictyaml.Decoder, l *plugin.Loader) { shared = plugin.Shared[T](l) })
	return shared
}
