package config

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
}

// arrange makes top/etc/config.yaml and its conf.d/a.yaml, and runs script in top/etc.
func arrange(t *testing.T, script string) (path string) {
	t.Setenv("SPOT_AGENT_STATE_DIR", t.TempDir())
	top := filepath.Dir(save(t, map[string]string{
		"etc/config.yaml":   "handlers: {name: main, command: x}",
		"etc/conf.d/a.yaml": "handlers: {name: a, command: x}",
	}))
	cmd := exec.Command("/bin/sh", "-ec", "umask 022; chmod 755 .. ../..; "+script)
	cmd.Dir = filepath.Join(top, "etc")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return filepath.Join(cmd.Dir, "config.yaml")
}

func TestRootRunsNoFileThatAnotherUserCouldChange(t *testing.T) {
	needRoot(t)
	const moved = "mkdir -p ../u/sub; mv conf.d/a.yaml ../u/sub; "
	const linked = moved + "ln -s ../../u/sub/a.yaml conf.d; "
	const throughLink = moved + "mkdir -p ../v/w; ln -s ../../u/sub ../v/w/link; ln -s ../../v/w/link/a.yaml conf.d; "
	for script, want := range map[string]string{
		"chown 4321 conf.d/a.yaml":                                 "a.yaml belongs to user 4321",
		"chown 4321 conf.d":                                        "conf.d belongs to user 4321",
		"chown 4321 .":                                             "etc belongs to user 4321",
		"chown 4321 ..":                                            "belongs to user 4321, who could run commands as root through it: move the config out of it",
		"chown -R 1234 .; chown 4321 conf.d/a.yaml":                "a.yaml belongs to user 4321",
		"chmod 777 ..":                                             "is world-writable",
		"chmod 1777 conf.d":                                        "conf.d is world-writable",
		"chmod 1777 .; chown -R 4321 conf.d":                       "conf.d belongs to user 4321",
		"chgrp 4321 conf.d/a.yaml; chmod g+w conf.d/*":             "a.yaml is group-writable",
		"chgrp 4321 conf.d; chmod g+w conf.d":                      "conf.d is group-writable",
		"chgrp 4321 ..; chmod g+w ..":                              "is group-writable",
		linked + "chown 4321 ../u/sub/a.yaml":                      "sub/a.yaml belongs to user 4321",
		linked + "chown 4321 ../u":                                 "/u belongs to user 4321",
		linked + "chown -h 4321 conf.d/a.yaml":                     "conf.d/a.yaml belongs to user 4321",
		throughLink + "chown 4321 ../v":                            "/v belongs to user 4321",
		throughLink + "chmod 777 ../v/w":                           "/w is world-writable",
		"rm conf.d/a.yaml; mkfifo conf.d/a.yaml":                   "not a regular file",
		"ln -sf /dev/zero conf.d/a.yaml":                           "/dev/zero",
		"ln -sf a.yaml conf.d/b.yaml; ln -sf b.yaml conf.d/a.yaml": "too many levels",
		"rm -r conf.d; mkfifo conf.d":                              "not a directory",
		"rm -r conf.d config.yaml; mkfifo config.yaml":             "not a regular file",
		// Whoever steers the main file does not become its trusted owner.
		"mkdir -m 777 ../u; mv config.yaml ../u; ln -s ../u/config.yaml; chown 4321 ../u/config.yaml conf.d/a.yaml": "/u is world-writable",
	} {
		path := arrange(t, script)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
		if _, names := fallBack(t, path); names != "main" && names != "flush-all" {
			t.Errorf("%s: the fallback runs %s", script, names)
		}
	}
}

func TestRootRunsWhatOnlyItAndTheOwnerCouldChange(t *testing.T) {
	needRoot(t)
	for _, script := range []string{
		"chown -R 4321 ..",
		"chown -R 4321:4321 ..; chmod -R g+w ..", // a home folder under umask 002
		"chown 4321 config.yaml",
		"chmod -R g+w ..",
		"chmod 1777 .",
		"ln -s /dev/null conf.d/masked.yaml",
		"mkdir ..v1; mv config.yaml conf.d ..v1; ln -s ..v1 ..data; ln -s ..data/config.yaml ..data/conf.d .",
	} {
		if c, err := Load(arrange(t, script)); err != nil || len(c.Plan.Specs()) != 2 {
			t.Errorf("%s: %v", script, err)
		}
	}
}
