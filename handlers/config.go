package handlers

import (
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

	decoder *strictyaml.Decoder
	loader  *plugin.Loader
}

// Errorf reports a mistake at a field, or at the handler if field is nil.
func (c *Config) Errorf(field any, format string, args ...any) {
	c.decoder.Errorf(field, format, args...)
}

// Warnf is Errorf for what is allowed but probably not meant.
func (c *Config) Warnf(field any, format string, args ...any) {
	c.decoder.Warnf(field, format, args...)
}

// Has reports whether the config gave the field, even with a bad value.
func (c *Config) Has(field any) bool { return c.decoder.Has(field) }

// Faulty reports whether a key of this handler could not be read. A check that would
// only repeat that mistake as something missing should then keep quiet.
func (c *Config) Faulty() bool { return c.decoder.Faulty() }

// Shared returns the one T that all handlers of this config see, for checks that span
// them. It starts as the zero value, and handlers are checked in the config's order.
func Shared[T any](c *Config) *T { return plugin.Shared[T](c.loader) }
