package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/proc"
)

// Only make knows which file is a recipe's target. It reads the files in MAKEFILES before its own, at every level
// of a build, and this one has it tell each recipe. MAKEFLAGS would do that too, but Makefiles pass that to shells.
const (
	makefilesVariable, begunVariable     = "MAKEFILES", "SPOT_MAKE_BEGUN"
	targetVariable, prerequisiteVariable = "SPOT_MAKE_TARGET", "SPOT_MAKE_PREREQUISITE"

	targetsMakefile = "spot-agent-makefile := $(lastword $(MAKEFILE_LIST))\nMAKEFILE_LIST :=\n" + logFunction +
		"$(if $(filter 0,$(MAKELEVEL)),$(call spot-agent-log,))\n" +
		"override export " + targetVariable + " = $@\n" + // or under -e a sub-make would pass on its parent's
		"override export " + prerequisiteVariable + " = $(or $<,$(if $@,$(call spot-agent-log-once,$@)))\n"

	// Without this, a retry would take the target of a recipe that has failed for finished.
	retriesMakefile = ".DELETE_ON_ERROR:\n"

	// logFunction appends to jobdir.BegunName, durably, before make goes on. Unlike $(file), $(shell) cannot
	// stop the build when it fails. The loops set aside a shell that the Makefile has chosen.
	logFunction = `spot-agent-log = $(foreach SHELL,/bin/sh,$(foreach .SHELLFLAGS,-c,$(shell exec >/dev/null 2>&1; PATH=/usr/bin:/bin; ` +
		`printf '%s\t%s\t%s\n' "$$(date +%s)" "$$PWD" '$(subst ','\'',$1)' >>"$$` + begunVariable + `" && sync "$$` + begunVariable + `")))` + "\n" +
		// Since 4.4, make expands what is exported for each $(shell) too.
		"spot-agent-last :=\nspot-agent-log-once = $(if $(subst $(spot-agent-last),,<$1>),$(eval spot-agent-last := <$$1>)$(call spot-agent-log,$1))\n"
)

// makefile lies where the job's user can read it. make passes over one that is missing.
func (j *Job) makefile() string {
	return filepath.Join(j.Saver.RuntimeDir, "job-"+strings.ToLower(j.Name())+".mk")
}

func (j *Job) askMakeForTargets(env map[string]string) {
	env[makefilesVariable] = strings.TrimSpace(j.makefile() + " " + env[makefilesVariable])
	env[begunVariable] = filepath.Join(confine.RealPath(j.Folder()), jobdir.Below(j.Name()), jobdir.BegunName)
}

// plainPath has nothing in it that make would take for its own syntax.
var plainPath = regexp.MustCompile(`^[\pL\pN_./+@-]+$`)

// outdating gives a folder a prerequisite that is new, and that no recipe sees, under each name that a Makefile may have for it.
func outdating(folder string) string {
	return fmt.Sprintf("$(foreach name,%[1]s $(patsubst $(CURDIR)/%%,%%,%[1]s),$(name) $(name)/): .EXTRA_PREREQS := $(spot-agent-makefile)\n", folder)
}

// PrepareForMake comes before each start of the job. unfinished has the folders whose recipes must run again.
func (j *Job) PrepareForMake(dir *jobdir.Dir, spec runner.Spec, unfinished []string) (err error) {
	if !j.EndsWithSIGTERM() {
		return nil
	}
	text := targetsMakefile
	if j.Retries > 0 {
		text += retriesMakefile
	}
	for _, name := range unfinished {
		if folder := filepath.Join(confine.RealPath(j.Folder()), name); plainPath.MatchString(folder) {
			text += outdating(folder)
		} else {
			err = errors.Join(err, fmt.Errorf("make cannot be told that the folder %q is unfinished", folder))
		}
	}
	return errors.Join(err, os.WriteFile(j.makefile(), []byte(text), 0o644), os.Chmod(j.makefile(), 0o644), dir.NewBegun(int(spec.UID())))
}

// MakeTarget returns the path that a child of make is to build, or "". isBare says that it has no prerequisite.
func MakeTarget(maker, recipe proc.Process) (target string, isBare bool) {
	if target = recipe.Variable(targetVariable); target != "" && !filepath.IsAbs(target) {
		target = filepath.Join(maker.WorkingFolder(), target)
	}
	return target, recipe.Variable(prerequisiteVariable) == ""
}
