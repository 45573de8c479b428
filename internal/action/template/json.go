package template

import (
	"encoding/json"
	"strings"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

// JSON is a request's body: JSON text, and the strings in it that are
// filled in and quoted only when it is sent.
type JSON struct{ pieces []jsonPiece }

type jsonPiece struct {
	syntax string
	value  *Text
}

// DecodeYAML keeps the order of keys, and numbers as they were typed.
func (b *JSON) DecodeYAML(d *strictyaml.Decoder, node *yaml.Node) {
	if text := strings.TrimSpace(node.Value); strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		d.Reject(node, "json is quoted, so it would be sent as one string: remove the outer quotes")
		return
	}
	b.add(d, node)
}

func (b *JSON) add(d *strictyaml.Decoder, node *yaml.Node) {
	write := func(syntax string) { b.pieces = append(b.pieces, jsonPiece{syntax: syntax}) }
	comma := func(i int) string { return strings.Repeat(",", min(i, 1)) }
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		write("{")
		for i, pair := range d.Pairs(node, false) {
			write(comma(i) + quoteJSON(pair.Key.Value) + ":")
			b.add(d, pair.Value)
		}
		write("}")
	case node.Kind == yaml.SequenceNode:
		write("[")
		for i, item := range strictyaml.Items(node) {
			write(comma(i))
			b.add(d, item)
		}
		write("]")
	case tag == "!!null":
		write("null")
	case tag == "!!bool":
		write(strings.ToLower(node.Value))
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(node.Value)):
		write(node.Value)
	case tag == "!!int" || tag == "!!float":
		d.Reject(node, "json: %s is not a JSON number: write it plainly, or in quotes for a string", node.Value)
	default:
		piece := jsonPiece{value: new(Text)}
		d.Decode("json", node, piece.value)
		b.pieces = append(b.pieces, piece)
	}
}

// Texts lists the strings.
func (b *JSON) Texts() (all []Text) {
	for _, piece := range b.pieces {
		if piece.value != nil {
			all = append(all, *piece.value)
		}
	}
	return all
}

// Render returns the body for a turn.
func (b *JSON) Render(turn *turns.Turn) (string, error) {
	var body strings.Builder
	for _, piece := range b.pieces {
		body.WriteString(piece.syntax)
		if piece.value != nil {
			text, err := piece.value.Expand(turn, nil)
			if err != nil {
				return "", err
			}
			body.WriteString(quoteJSON(text))
		}
	}
	return body.String(), nil
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}
