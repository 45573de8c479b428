package strictyaml

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Field is a key of a struct. Key is "" for an inline map, which takes all other keys.
type Field struct {
	Key   string
	Value reflect.Value
}

// Fields lists the keys of the structs that targets point to. Tags mean what they
// do to yaml.v3, and an embedded struct with no key of its own is inline.
func Fields(targets ...any) (fields []Field) {
	for _, target := range targets {
		if value := reflect.ValueOf(target); value.Kind() == reflect.Pointer && value.Elem().Kind() == reflect.Struct {
			fields = appendFields(fields, value.Elem())
		}
	}
	return fields
}

func appendFields(fields []Field, of reflect.Value) []Field {
	for i := range of.NumField() {
		f, value := of.Type().Field(i), of.Field(i)
		tag := f.Tag.Get("yaml")
		key, options, _ := strings.Cut(tag, ",")
		inline := slices.Contains(strings.Split(options, ","), "inline")
		flattened := f.Anonymous && key == "" || f.IsExported() && inline
		switch kind := value.Kind(); {
		case tag == "-":
		case kind == reflect.Struct && flattened:
			fields = appendFields(fields, value)
		case kind == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct && flattened:
			if value.IsNil() && f.IsExported() {
				value.Set(reflect.New(f.Type.Elem()))
			}
			if !value.IsNil() {
				fields = appendFields(fields, value.Elem())
			}
		case !f.IsExported():
		case kind == reflect.Map && inline:
			fields = append(fields, Field{"", value})
		case tag != "" || holdsData(f.Type):
			fields = append(fields, Field{cmp.Or(key, strings.ToLower(f.Name)), value})
		}
	}
	return fields
}

// holdsData is false of what no config can give, such as a callback or a logger.
func holdsData(t reflect.Type) bool {
	return t.Kind() != reflect.Func && t.Kind() != reflect.Chan && (t.Kind() != reflect.Interface || t.NumMethod() == 0)
}

// FieldOf returns the address of the field that has the key, or nil.
func FieldOf(target any, key string) any {
	for _, field := range Fields(target) {
		if strings.EqualFold(field.Key, key) {
			return field.Value.Addr().Interface()
		}
	}
	return nil
}

// HasKey reports whether the struct that target points to has the key.
func HasKey(target any, key string) bool { return FieldOf(target, key) != nil }

func keysOf(fields []Field) (keys []string) {
	for _, field := range fields {
		if field.Key != "" {
			keys = append(keys, field.Key)
		}
	}
	return keys
}
