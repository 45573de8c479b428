// Package metrics writes Prometheus's text format. The official client would add
// megabytes to a daemon that mostly idles, for a page of gauges and counters.
package metrics

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Page collects samples in any order, by their name.
type Page map[string]*family

type family struct {
	kind, help string
	samples    []string
}

// Gauge adds a sample. labels alternate between names and values.
func (p Page) Gauge(name, help string, value float64, labels ...string) {
	p.add("gauge", name, help, value, labels)
}

// Counter is Gauge for a value that only grows.
func (p Page) Counter(name, help string, value float64, labels ...string) {
	p.add("counter", name, help, value, labels)
}

func (p Page) add(kind, name, help string, value float64, labels []string) {
	if p[name] == nil {
		p[name] = &family{kind: kind, help: help}
	}
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+labelEscaper.Replace(pair[1])+`"`)
	}
	series := name
	if len(pairs) > 0 {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	p[name].samples = append(p[name].samples, series+" "+strconv.FormatFloat(value, 'f', -1, 64))
}

// Serve writes the page.
func (p Page) Serve(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, name := range slices.Sorted(maps.Keys(p)) {
		f := p[name]
		slices.Sort(f.samples)
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %s %s\n%s\n", name, f.help, name, f.kind, strings.Join(f.samples, "\n"))
	}
}

// Bool is 1 or 0.
func Bool(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Time is seconds since 1970.
func Time(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
