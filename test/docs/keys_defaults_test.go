package docs

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"io/fs"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/test/internal/harness"
)

// samples give as little as they can, so that whatever else they hold once loaded is a default.
// Each is named for how it differs from a plain handler.
const samples = `handlers:
- {name: plain, http: "http://a/"}
- {name: evidence, until: {http: "http://a/"}}
- {name: checkpoint, type: checkpoint, path: /a}
- {name: job, type: job, run: a, dir: /b, upload: "gs://bucket/b"}
- {name: flush, type: flush}
- {name: kubernetes, type: kubernetes}`

// defaults has, for a key as `meanings` names it, what the loader fills in. For each
// sample it also has SAMPLE:KEY.
type defaults map[string]string

func readDefaults(t *testing.T) defaults {
	t.Setenv("SPOT_AGENT_STATE_DIR", "")
	cfg, err := config.Parse("samples", []byte(samples))
	harness.Must(t, err)
	d := defaults{}
	d.note("", "", &cfg.Settings)
	for _, spec := range cfg.Plan.Specs() {
		d.note(spec.Name, "handler.", append([]any{spec}, spec.Handler.Targets()...)...)
	}
	for _, given := range []string{"handler.name", "handler.path", "handler.run", "handler.dir", "handler.upload", "request.url"} {
		delete(d, given)
	}
	d["handler.keep"] = code(fmt.Sprint(archive.DefaultKeep))
	// The loader gives another console while GCE_METADATA_HOST is set, as it is in any test.
	settings := product(t)["internal/config"]
	for pair := range nodes[*ast.KeyValueExpr](settings...) {
		if types.ExprString(pair.Key) == "Console" {
			d["console"] = code(settings.textsOf(pair.Value)[0])
		}
	}
	for key, words := range defaultsInWords {
		d[key] = regexp.MustCompile(`\{.+?\}`).ReplaceAllStringFunc(words, func(name string) string {
			value := d[strings.Trim(name, "{}")]
			if value == "" {
				t.Errorf("the default of %s quotes %s, which has no value", key, name)
			}
			return value
		})
	}
	return d
}

// note keeps the first value that any sample has for a key.
func (d defaults) note(sample, prefix string, targets ...any) {
	for _, field := range strictyaml.Fields(targets...) {
		key, value := prefix+field.Key, field.Value
		switch {
		case value.IsZero() && value.Kind() != reflect.Bool:
		case value.Kind() == reflect.Pointer:
			d.note(sample, value.Type().Elem().Name()+".", value.Interface())
		default:
			d[sample+":"+key] = asInConfig(value.Interface())
			d[key] = cmp.Or(d[key], d[sample+":"+key])
		}
	}
}

func asInConfig(value any) string {
	switch value := value.(type) {
	case time.Duration:
		return code(strings.Replace(value.String(), "m0s", "m", 1))
	case fs.FileMode:
		return code(fmt.Sprintf("%03o", value))
	}
	return code(strings.ReplaceAll(fmt.Sprint(value), " ", ", "))
}
