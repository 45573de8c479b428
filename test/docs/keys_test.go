package docs

import (
	"maps"
	"reflect"
	"testing"

	"spot-agent/internal/action"
	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

// keyTables makes a table for each struct that the config is read into.
type keyTables struct {
	t        *testing.T
	defaults defaults
	tables   regions
	// unlisted starts as `meanings`. A key that two types share stands under the first.
	unlisted map[string]string
}

func TestTheKeysPageFollowsTheCode(t *testing.T) {
	k := keyTables{t, readDefaults(t), regions{}, maps.Clone(meanings)}
	k.add("settings", "", &config.Settings{})
	k.addRow("settings", "", "handlers", "list")
	k.add("handler", "handler.", &plugin.Spec{})
	k.add("ask", "handler.", &action.Action{})
	for _, kind := range plugin.Type("").Choices() {
		k.add("type "+kind, "handler.", plugin.Type(kind).New().Targets()...)
	}
	for key := range k.unlisted {
		t.Errorf("%s has a meaning, but there is no such key", key)
	}
	k.tables.mustBeOn(t, "reference/keys.md")
}

func (k keyTables) add(table, prefix string, targets ...any) {
	for _, field := range strictyaml.Fields(targets...) {
		if key := prefix + field.Key; meanings[key] == "" {
			k.t.Errorf("the key %s needs an entry in `meanings`", key)
		} else if k.unlisted[key] != "" {
			k.addRow(table, prefix, field.Key, k.takes(field.Value.Type()))
		}
	}
}

func (k keyTables) addRow(table, prefix, key, takes string) {
	if k.tables[table] == "" {
		k.tables[table] = tableHead("Key", "Takes", "Default", "Meaning")
	}
	k.tables[table] += row(code(key), takes, k.defaults[prefix+key], meanings[prefix+key])
	delete(k.unlisted, prefix+key)
}

// takes names a kind of value. One with keys of its own gets a table too.
func (k keyTables) takes(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	target := reflect.New(t).Interface()
	k.add(t.Name(), t.Name()+".", target)
	if enum, is := target.(strictyaml.Enum); is {
		return codeList(enum.Choices())
	}
	switch {
	case kindsOfValue[t.String()] != "":
		return kindsOfValue[t.String()]
	case t.Kind() == reflect.Slice:
		return "list of " + k.takes(t.Elem())
	}
	k.t.Errorf("%s needs an entry in `kindsOfValue`", t)
	return ""
}
