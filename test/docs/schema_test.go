package docs

import (
	"encoding/json"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"gopkg.in/yaml.v3"

	"spot-agent/internal/config"
	"spot-agent/internal/config/recipes"
	"spot-agent/test/internal/harness"
)

func TestTheSchemaFollowsTheCode(t *testing.T) {
	built, err := json.MarshalIndent(buildSchema(t), "", "  ")
	harness.Must(t, err)
	mustBeCurrent(t, "config.schema.json", string(built)+"\n")
}

// validator checks a config against the file that is shipped.
func validator(t *testing.T) func(text string) error {
	var shipped jsonschema.Schema
	harness.Must(t, json.Unmarshal([]byte(page(t, "config.schema.json")), &shipped))
	resolved, err := shipped.Resolve(nil)
	harness.Must(t, err)
	return func(text string) error {
		var document any
		harness.Must(t, yaml.Unmarshal([]byte(text), &document))
		return resolved.Validate(document)
	}
}

func TestTheSchemaTakesEveryExample(t *testing.T) {
	validate := validator(t)
	configs := read(t, "examples/*.yaml", "examples/*/*.yaml", "packaging/config.yaml")
	configs["init"] = recipes.Combine(recipes.All(), "gs://bucket")
	for path, text := range pages(t) {
		for _, block := range fence.FindAllStringSubmatch(text, -1) {
			if block[1] == "yaml" {
				configs[path+"\n"+block[2]] = block[2]
			}
		}
	}
	for name, text := range configs {
		if err := validate(text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTheSchemaAndTheAgentAgree(t *testing.T) {
	validate := validator(t)
	for text, valid := range map[string]bool{
		"budget: 90":     true,
		"budget: 1m 30S": true,
		"listen: 9740":   true,
		"handlers:":      true,
		"handlers: {name: a, command: [sleep, 1], when: shutdown, env: {A: 1}}": true,
		"handlers: [{name: a, signal: 10, process: {container: [x, y]}}]":       true,
		"handlers: [{name: a, stop: {container: {label: x}}}]":                  true,
		"budgit: 30s":                                          false,
		"budget: soon":                                         false,
		"budget: -1":                                           false,
		"handlers: [{command: x}]":                             false,
		"handlers: [{name: a, type: save}]":                    false,
		"handlers: [{name: a, comand: x}]":                     false,
		"handlers: [{name: a, command: }]":                     false,
		"handlers: [{name: a, delay: 1s}]":                     false,
		"handlers: [{name: a, http: {uri: x}}]":                false,
		"handlers: [{name: a, type: flush, delay: 1s}]":        false,
		"handlers: [{name: a, command: x, when: [always]}]":    false,
		"handlers: [{name: a, command: x, until: {files: x}}]": false,
		"handlers: [{name: a, stop: {container: {lable: x}}}]": false,
	} {
		_, loadErr := config.Parse("test", []byte(text))
		if schemaErr := validate(text); (loadErr == nil) != valid || (schemaErr == nil) != valid {
			t.Errorf("%s\nthe agent: %v\nthe schema: %v", text, loadErr, schemaErr)
		}
	}
}
