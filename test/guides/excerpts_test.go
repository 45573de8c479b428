// Package guides checks what the manual's guides show, as far as that needs no VM.
package guides

import (
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/test/internal/guide"
	"spot-agent/test/internal/harness"
)

// Code that a guide only quotes must be that of an example, which other tests run.
func TestEveryExcerptIsFromAnExample(t *testing.T) {
	var examples strings.Builder
	for _, pattern := range []string{"train.py", "second-vm/*", "custom-agent/*.*"} {
		files, _ := filepath.Glob(filepath.Join(harness.Root(), "examples", pattern))
		for _, file := range files {
			examples.WriteString(read(t, file))
		}
	}
	for _, name := range []string{"install", "batch-job", "training-run", "web-service", "shutdown-script", "fleet", "handler-type"} {
		for _, excerpt := range guide.Read(t, name).Excerpts {
			if !strings.Contains(examples.String(), excerpt) {
				t.Errorf("%s quotes what no example has:\n%s", name, excerpt)
			}
		}
	}
}
