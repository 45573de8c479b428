package plugin_test

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	_ "spot-agent/handlers/builtin"

	"spot-agent/event"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

func decodeLast(t *testing.T, list string) *plugin.Spec {
	t.Helper()
	d := &strictyaml.Decoder{Dir: "/etc/spot-agent"}
	items := strictyaml.Items(d.Parse("test.yaml", []byte(list)))
	spec := new(plugin.Loader).Decode(d, items[len(items)-1])
	if d.Errors() > 0 {
		t.Fatal(d.Problems())
	}
	return spec
}

// The golden file is what users have on their disks. It never changes.
func TestADefinitionOfVersion1GivesTheSameResume(t *testing.T) {
	spec := decodeLast(t, `[&common {dir: queue, env: {}}, {<<: *common, name: queue, timeout: 90, command: "  pause\n", resume: [unpause, "", "null"]}]`)
	golden, err := os.ReadFile("testdata/definition-v1.json")
	if got := spec.Definition().Text; err != nil || !bytes.Equal(got, golden) {
		t.Errorf("got %s, %v", got, err)
	}
	again, err := plugin.Redefine(event.NewDefinition(golden), "")
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(again.Undo, spec.Undo) || again.Timeout != spec.Timeout || again.Dir != "/etc/spot-agent/queue" {
		t.Errorf("got %+v", again)
	}
	if _, err := plugin.Redefine(event.NewDefinition(bytes.Replace(golden, []byte(`"version":1`), []byte(`"version":2`), 1)), ""); err == nil {
		t.Error("a later version was taken for this one")
	}
}

func TestOnlyAHandlerThatCanResumeHasItsConfigStored(t *testing.T) {
	for keys, want := range map[string]bool{
		"http: 'http://127.0.0.1:1/secret'": false, "type: flush": false,
		"command: a, resume: b": true, "stop: {unit: db}": true, "type: kubernetes": true,
	} {
		if got := decodeLast(t, "[{name: h, "+keys+"}]").Definition().Text != nil; got != want {
			t.Errorf("%s: stored is %v", keys, got)
		}
	}
}
