package handlers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"spot-agent/handlers"
	"spot-agent/handlers/handlertest"
)

type idle struct{}

func (idle) Run(context.Context, *handlers.Turn) error { return nil }

type level string

func (level) Choices() []string { return []string{"low", "High"} }

// pair reads "a:b", as yaml.v3 has a type do it.
type pair struct{ a, b string }

func (p *pair) UnmarshalYAML(node *yaml.Node) error {
	var found bool
	if p.a, p.b, found = strings.Cut(node.Value, ":"); !found {
		return errors.New("it needs a colon")
	}
	return nil
}

// target is a name, or keys, in the older way.
type target struct{ Host string }

func (t *target) UnmarshalYAML(decode func(any) error) error {
	type plain target
	if decode(&t.Host) == nil {
		return nil
	}
	return decode((*plain)(t))
}

// limits has defaults, in the usual way of yaml.v3.
type limits struct {
	Retries int
	Per     struct{ Host int }
}

func (l *limits) UnmarshalYAML(node *yaml.Node) error {
	type plain limits
	l.Retries = 3
	return node.Decode((*plain)(l))
}

// later keeps its node.
type later struct{ node *yaml.Node }

func (l *later) UnmarshalYAML(node *yaml.Node) error { l.node = node; return nil }

type base struct{ Owner string }

type fragile int

func (*fragile) UnmarshalText([]byte) error { panic("a bug") }

type retry struct {
	Times int           `yaml:"times"`
	Pause time.Duration `yaml:"pause,omitempty"`
}

type Embedded struct{ Region string }

type everything struct {
	idle
	*Embedded
	*base
	Limits limits
	Later  later
	Set    map[string]struct{}
	Raw    json.RawMessage
	Extra  map[string]any
	Inline struct {
		Zone string `yaml:"zone"`
	} `yaml:",inline"`
	Size     int64 `yaml:"size,omitempty"`
	Small    int8  `yaml:",omitempty"`
	Port     uint16
	Ratio    float32
	Mode     fs.FileMode
	Flag     *bool
	Level    level
	At       time.Time
	IP       net.IP
	Prefix   netip.Prefix
	URL      *url.URL
	Bytes    []byte
	Tags     []string `yaml:"tags,flow"`
	Corner   [2]uint
	Weights  map[int]float64
	Retry    *retry
	Retries  []retry
	Pair     pair
	Target   target
	Any      any
	File     handlers.Path
	Fragile  fragile
	Complex  complex128
	Hidden   string `yaml:"-"`
	Callback func()
	private  string
}

func TestEveryOrdinaryFieldIsAKey(t *testing.T) {
	shared := &retry{Times: 3, Pause: time.Second}
	got := &everything{base: &base{}, Weights: map[int]float64{1: 1, 7: 7}, Retry: shared, private: "kept"}
	h := handlertest.New(t, got, `
REGION: west
zone: b
owner: me
limits: {retries: 3, per: {host: 0}}
set: {a: , b: }
raw: '{}'
extra: {a: }
size: "5_000_000_000"
small: -128
port: 0x50
ratio: "0.5"
mode: 0640
flag: no
level: high
at: "2026-03-01"
ip: 127.0.0.1
prefix: 10.0.0.0/8
url: http://127.0.0.1:1/a
bytes: text
tags: one
corner: [010, 2.0]
weights: {1: 2.5}
retry: {times: 5}
retries: [{pause: 90}]
pair: a:b
target: {host: db}
any: {a: [1, x]}
file: a/../b
`)
	want := &everything{
		base: &base{"me"}, Limits: limits{Retries: 3}, Set: map[string]struct{}{"a": {}, "b": {}}, Raw: json.RawMessage("{}"), Extra: map[string]any{"a": nil},
		Embedded: &Embedded{"west"}, Size: 5e9, Small: -128, Port: 80, Ratio: 0.5, Mode: 0o640, Flag: new(false), Level: "High",
		At: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), IP: net.IPv4(127, 0, 0, 1), Prefix: netip.MustParsePrefix("10.0.0.0/8"),
		URL: &url.URL{Scheme: "http", Host: "127.0.0.1:1", Path: "/a"}, Bytes: []byte("text"), Tags: []string{"one"}, Corner: [2]uint{10, 2},
		Weights: map[int]float64{1: 2.5, 7: 7}, Retry: &retry{5, time.Second}, Retries: []retry{{Pause: 90 * time.Second}}, Pair: pair{"a", "b"},
		Target: target{"db"}, Any: map[string]any{"a": []any{1, "x"}}, File: handlers.Path(h.Dir + "/b"), private: "kept",
	}
	if want.Inline.Zone = "b"; !reflect.DeepEqual(got, want) || shared.Times != 3 {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAMistakeInAKeyHasItsLineAndCause(t *testing.T) {
	for keys, want := range map[string]string{
		"sise: 1":                  `unknown key "sise": did you mean "size"?`,
		"size,omitempty: 1":        `unknown key "size,omitempty"`,
		"hidden: a":                `unknown key "hidden"`,
		"private: a":               `unknown key "private"`,
		"callback: a":              `unknown key "callback"`,
		"command: a":               `unknown key "command"`,
		"retry: {time: 1}":         `unknown key "time": did you mean "times"?`,
		"target: {hots: db}":       `unknown key "hots": did you mean "host"?`,
		"limits: {retrys: 9}":      `unknown key "retrys": did you mean "retries"?`,
		"limits: {per: {hots: 9}}": `unknown key "hots"`,
		"size: 1.5":                `size: "1.5" is not a whole number`,
		"size:":                    "size has no value",
		"small: 128":               `small: "128" is out of the range of int8`,
		"port: -1":                 `port: "-1" is out of the range of uint16`,
		"ratio: .nan":              `ratio: ".nan" is not a number`,
		"mode: 0999":               `mode: "0999" is not a file mode`,
		"level: hihg":              `level: unknown value "hihg": did you mean "High"?`,
		"at: soon":                 `at: "soon" is not a time`,
		"ip: [1]":                  "ip takes a single value, not a list",
		"url: 'http://u:pw@a b'":   "url: the value is not a URL",
		"corner: [1]":              "corner: expected a list of 2 values, not 1",
		"weights: {one: 1}":        `one: "one" is not a whole number`,
		"weights: {1: 1, 01: 2}":   `key "01" is repeated`,
		"pair: ab":                 "pair: it needs a colon",
		"fragile: 1":               "fragile: panic: a bug",
		"complex: 1":               "complex: a config cannot give a Go complex128",
	} {
		err := handlertest.Check(t, &everything{}, "zone: b\n"+keys)
		if err == nil || !strings.HasPrefix(err.Error(), `keys:2: handler "test": `+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}

func TestATypeThatKeepsItsNodeMayHaveAnyKey(t *testing.T) {
	got := &everything{}
	if handlertest.New(t, got, "later: {a: 1}"); got.Later.node.Content[1].Value != "1" {
		t.Errorf("got %+v", got.Later.node.Content[1])
	}
}

func TestAnInlineMapTakesTheOtherKeys(t *testing.T) {
	got := &struct {
		idle
		Size int
		Rest map[string]int `yaml:",inline"`
	}{}
	handlertest.New(t, got, "{size: 1, timeout: 2, Other: 3}")
	if got.Size != 1 || !maps.Equal(got.Rest, map[string]int{"Other": 3}) {
		t.Errorf("got %+v", got)
	}
	if err := handlertest.Check(t, got, "{timout: 5, size: x}"); err == nil || !strings.Contains(err.Error(), `warning: handler "test": key "timout" is taken as one of your own: did you mean "timeout"?`) {
		t.Errorf("got %v", err)
	}
}

func TestAnIntegerIsReadExactlyOrRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		number := int64(random.Uint64()) >> random.IntN(64)
		format := []string{"%d", "'%d'", "%08d", "%#x", "%O", "%d.0"}[random.IntN(6)]
		got := &struct {
			idle
			N int32
		}{}
		err := handlertest.Check(t, got, "n: "+fmt.Sprintf(format, number))
		if fits := int64(int32(number)) == number; fits != (err == nil) || fits && int64(got.N) != number {
			t.Fatalf("%s of %d gave %d, %v", format, number, got.N, err)
		}
	}
}

type byValue struct {
	idle
	Size int
}

type readsItself struct {
	idle
	pair
}

type misspelt struct{ idle }

func (*misspelt) Resume(context.Context) error { return nil }

func TestRegisterRefusesWhatAConfigCouldNotReach(t *testing.T) {
	for want, c := range map[string]struct {
		name   string
		runner handlers.Runner
	}{
		"the name is taken":                     {"hook", &idle{}},
		"a type's name is":                      {"My Type", &idle{}},
		"returns nil":                           {"a", (*idle)(nil)},
		"return a pointer":                      {"a", byValue{}},
		"of handlers.Resumer, but with another": {"a", &misspelt{}},
		"embed handlers.Action": {"a", &struct {
			idle
			Before handlers.Action
		}{}},
		"UnmarshalYAML of handlers_test.limits": {"a", &struct {
			idle
			Limits limits `yaml:",inline"`
		}{}},
		"would not be called": {"a", &readsItself{}},
		`has the key "timeout"`: {"a", &struct {
			idle
			Timeout int
		}{}},
		`two fields have the key "until"`: {"a", &struct {
			handlers.Action
			Until int
		}{}},
	} {
		func() {
			defer func() {
				if cause := fmt.Sprint(recover()); !strings.Contains(cause, want) {
					t.Errorf("got %s, want %s", cause, want)
				}
			}()
			handlers.Register(c.name, func() handlers.Runner { return c.runner })
		}()
	}
}
