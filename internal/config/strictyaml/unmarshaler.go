package strictyaml

import (
	"math"
	"reflect"
	"slices"

	"gopkg.in/yaml.v3"
)

// maxProbed bounds the work of unmarshal, which grows with the square of it.
const maxProbed = 100

// unmarshal calls a yaml.Unmarshaler, whose Node.Decode passes over unknown keys. So it
// is called again with each value spoiled in turn: one that it does not miss, it has ignored.
func (d *Decoder) unmarshal(node *yaml.Node, value reflect.Value) error {
	defaults := reflect.New(value.Type()).Elem()
	defaults.Set(value)
	if err := value.Addr().Interface().(yaml.Unmarshaler).UnmarshalYAML(node); err != nil {
		return err
	}
	node = clone(node) // the value may have kept the node itself
	ignores := func(slot **yaml.Node) bool {
		defer func(kept *yaml.Node) { *slot, _ = kept, recover() }(*slot)
		*slot = &yaml.Node{Kind: math.MaxUint32}
		trial := reflect.New(value.Type())
		trial.Elem().Set(defaults)
		return trial.Interface().(yaml.Unmarshaler).UnmarshalYAML(node) == nil && reflect.DeepEqual(trial.Elem().Interface(), value.Interface())
	}
	probed := 0
	var probe func(*yaml.Node)
	probe = func(parent *yaml.Node) {
		for i, child := range parent.Content {
			if parent.Kind == yaml.MappingNode && i%2 == 1 && parent.Content[i-1].ShortTag() != "!!merge" {
				if probed++; probed <= maxProbed && ignores(&parent.Content[i]) {
					d.rejectKey(parent.Content[i-1], Fields(value.Addr().Interface()))
					continue
				}
			}
			probe(child)
		}
	}
	probe(node)
	return nil
}

// clone copies a node, with its aliases expanded.
func clone(node *yaml.Node) *yaml.Node {
	copied := *Resolve(node)
	copied.Content = slices.Clone(copied.Content)
	for i, child := range copied.Content {
		copied.Content[i] = clone(child)
	}
	return &copied
}
