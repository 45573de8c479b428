package job

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"spot-agent/internal/proc"
)

// Only make knows which file is a recipe's target. It reads the files in MAKEFILES before its own, at every level
// of a build, and this one has it tell each recipe. MAKEFLAGS would do that too, but Makefiles pass that to shells.
const (
	makefilesVariable                    = "MAKEFILES"
	targetVariable, prerequisiteVariable = "SPOT_MAKE_TARGET", "SPOT_MAKE_PREREQUISITE"
	targetsMakefile                      = "MAKEFILE_LIST :=\nexport " + targetVariable + " = $@\nexport " + prerequisiteVariable + " = $<\n"
)

// makefile lies where the job's user can read it. make passes over one that is missing.
func (j *Job) makefile() string {
	return filepath.Join(j.Saver.RuntimeDir, "job-"+strings.ToLower(j.Name())+".mk")
}

func (j *Job) askMakeForTargets(env map[string]string) {
	env[makefilesVariable] = strings.TrimSpace(j.makefile() + " " + env[makefilesVariable])
}

// WriteMakefile comes before each start of the job.
func (j *Job) WriteMakefile() error {
	if !j.EndsWithSIGTERM() {
		return nil
	}
	return errors.Join(os.WriteFile(j.makefile(), []byte(targetsMakefile), 0o644), os.Chmod(j.makefile(), 0o644))
}

// MakeTarget returns the path that a child of make is to build, or "". isBare says that it has no prerequisite.
func MakeTarget(maker, recipe proc.Process) (target string, isBare bool) {
	if target = recipe.Variable(targetVariable); target != "" && !filepath.IsAbs(target) {
		target = filepath.Join(maker.WorkingFolder(), target)
	}
	return target, recipe.Variable(prerequisiteVariable) == ""
}
