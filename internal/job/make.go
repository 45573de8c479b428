package job

import (
	"path/filepath"
	"strings"

	"spot-agent/internal/proc"
)

// Only make knows which file is a recipe's target. It takes a variable in GNUMAKEFLAGS as one of its
// command line: it hands that on to each make below it, and gives each recipe its value for that target.
const (
	makeFlagsVariable                    = "GNUMAKEFLAGS"
	targetVariable, prerequisiteVariable = "SPOT_MAKE_TARGET", "SPOT_MAKE_PREREQUISITE"
)

func askMakeForTargets(env map[string]string) {
	env[makeFlagsVariable] = strings.TrimSpace(env[makeFlagsVariable] + " " + targetVariable + "=$$@ " + prerequisiteVariable + "=$$<")
}

// MakeTarget returns the path that a child of make is to build, or "". isBare says that it has no prerequisite.
func MakeTarget(maker, recipe proc.Process) (target string, isBare bool) {
	if target = recipe.Variable(targetVariable); target != "" && !filepath.IsAbs(target) {
		target = filepath.Join(maker.WorkingFolder(), target)
	}
	return target, recipe.Variable(prerequisiteVariable) == ""
}
