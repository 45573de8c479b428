package docs

import (
	"go/ast"
	"slices"
	"strings"
	"testing"
)

func TestTheResultsPageFollowsTheCode(t *testing.T) {
	regions{
		"results":  listConstants(t, "Result", "event"),
		"reasons":  listConstants(t, "Reason", "event"),
		"closures": listConstants(t, "Closure", "event"),
		"phases":   listConstants(t, "Phase", "shutdown"),
		"jobs":     listConstants(t, "Phase", "internal/job"),
		"restores": listConstants(t, "Outcome", "internal/checkpoint/archive", "internal/checkpoint/restore"),
		"metrics":  metricsTable(t),
	}.mustBeOn(t, "reference/results.md")
}

func TestEveryCheckOfDoctorIsListed(t *testing.T) {
	checks := firstArguments(t, "finding.Passed", "finding.Warned", "finding.Failed", "finding.Of", "durable.Warning", "missing")
	mustTabulate(t, "reference/results.md", "The checks of doctor", checks)
}

// metricsTable reads the calls of metrics.Page, since no one scrape shows every metric.
func metricsTable(t *testing.T) string {
	files := product(t)["internal/daemon/metrics"]
	var rows []string
	for call := range nodes[*ast.CallExpr](files...) {
		method, isMethod := call.Fun.(*ast.SelectorExpr)
		if !isMethod || method.Sel.Name != "Gauge" && method.Sel.Name != "Counter" {
			continue
		}
		name, help := files.textsOf(call.Args[0])[0], files.textsOf(call.Args[1])[0]
		var labels []string
		for pair := range slices.Chunk(call.Args[3:], 2) {
			labels = append(labels, files.textsOf(pair[0])[0])
		}
		rows = append(rows, row(code(name), codeList(labels), helpAsMarkdown(help)))
	}
	slices.Sort(rows)
	return tableHead("Metric", "Labels", "Meaning") + strings.Join(rows, "")
}
