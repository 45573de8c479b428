package config

import (
	"os"
	"path/filepath"
	"testing"
)

// These are the configs that release 0.1.0 shipped, and that users have copied. They never change.
func TestTheReleasedExamplesLoad(t *testing.T) {
	paths, _ := filepath.Glob("testdata/0.1.0/*.yaml")
	if len(paths) < 15 {
		t.Fatalf("found only %q", paths)
	}
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		if cfg, err := Parse(path, text); err != nil {
			t.Error(err)
		} else if len(cfg.Warnings) > 0 {
			t.Error(cfg.Warnings)
		}
	}
}
