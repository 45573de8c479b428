package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestAMisnamedDropInIsWarnedOf(t *testing.T) {
	for name, warns := range map[string]bool{
		"t.yaml.txt": true, "t.YML.j2": true, "t.yaml ": true, "t.yamll": true, "t.old.yaml.txt": true, "t.yaml.offline": true,
		"t.yaml~": false, "t.yaml.bak": false, "t.yaml.bak.2": false, "t.yaml.txt.disabled": false, "t.yaml.dpkg-new": false,
		"t.yml.rpmsave": false, "t.yaml.orig": false, "t.yaml.swp": false, "t.yaml.20260301": false, "#t.yaml#": false,
		".t.yaml.txt": false, "README.txt": false,
	} {
		cfg, err := Load(arrange(t, "echo 'handlers: {name: t, command: x}' >'conf.d/"+name+"'"))
		if err != nil {
			t.Fatalf("%q: %v", name, err)
		}
		warned := len(cfg.Warnings) == 1 && filepath.Base(cfg.Warnings[0].File) == name && strings.Contains(cfg.Warnings[0].Message, "ignored")
		if warned != warns || len(cfg.Plan.Specs()) != 2 {
			t.Errorf("%q: %d handlers, warnings %v", name, len(cfg.Plan.Specs()), cfg.Warnings)
		}
	}
}
