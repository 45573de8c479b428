package handlers_test

import (
	"context"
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
	got := &everything{Retry: shared, private: "kept"}
	h := handlertest.New(t, got, `
REGION: west
zone: b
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
		Embedded: &Embedded{"west"}, Size: 5e9, Small: -128, Port: 80, Ratio: 0.5, Mode: 0o640, Flag: new(false), Level: "High",
		At: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), IP: net.IPv4(127, 0, 0, 1), Prefix: netip.MustParsePrefix("10.0.0.0/8"),
		URL: &url.URL{Scheme: "http", Host: "127.0.0.1:1", Path: "/a"}, Bytes: []byte("text"), Tags: []string{"one"}, Corner: [2]uint{10, 2},
		Weights: map[int]float64{1: 2.5}, Retry: &retry{5, time.Second}, Retries: []retry{{Pause: 90 * time.Second}}, Pair: pair{"a", "b"},
		Target: target{"db"}, Any: map[string]any{"a": []any{1, "x"}}, File: handlers.Path(h.Dir + "/b"), private: "kept",
	}
	if want.Inline.Zone = "b"; !reflect.DeepEqual(got, want) || shared.Times != 3 {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAMistakeInAKeyHasItsLineAndCause(t *testing.T) {
	for keys, want := range map[string]string{
		"sise: 1":                `unknown key "sise": did you mean "size"?`,
		"size,omitempty: 1":      `unknown key "size,omitempty"`,
		"hidden: a":              `unknown key "hidden"`,
		"private: a":             `unknown key "private"`,
		"callback: a":            `unknown key "callback"`,
		"command: a":             `unknown key "command"`,
		"retry: {time: 1}":       `unknown key "time": did you mean "times"?`,
		"target: {hots: db}":     `unknown key "hots": did you mean "host"?`,
		"size: 1.5":              `size: "1.5" is not a whole number`,
		"size:":                  "size has no value",
		"small: 128":             `small: "128" is out of the range of int8`,
		"port: -1":               `port: "-1" is out of the range of uint16`,
		"ratio: .nan":            `ratio: ".nan" is not a number`,
		"mode: 0999":             `mode: "0999" is not a file mode`,
		"level: hihg":            `level: unknown value "hihg": did you mean "High"?`,
		"at: soon":               `at: "soon" is not a time`,
		"ip: [1]":                "ip takes a single value, not a list",
		"url: 'http://u:pw@a b'": "url: the value is not a URL",
		"corner: [1]":            "corner: expected a list of 2 values, not 1",
		"weights: {one: 1}":      `one: "one" is not a whole number`,
		"weights: {1: 1, 01: 2}": `key "01" is repeated`,
		"pair: ab":               "pair: it needs a colon",
		"fragile: 1":             "fragile: panic: a bug",
		"complex: 1":             "complex: a config cannot give a Go complex128",
	} {
		err := handlertest.Check(t, &everything{}, "zone: b\n"+keys)
		if err == nil || !strings.HasPrefix(err.Error(), `keys:2: handler "test": `+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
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

func TestRegisterRefusesWhatAConfigCouldNotReach(t *testing.T) {
	for want, c := range map[string]struct {
		name   string
		runner handlers.Runner
	}{
		"the name is taken":   {"hook", &idle{}},
		"a type's name is":    {"My Type", &idle{}},
		"returns nil":         {"a", (*idle)(nil)},
		"return a pointer":    {"a", byValue{}},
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
