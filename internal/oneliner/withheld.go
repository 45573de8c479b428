package oneliner

import (
	"maps"
	"slices"
	"strings"

	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
)

// applyFlags changes an origin from the store as the line now says.
func (r *Request) applyFlags(origin *jobdir.Origin) {
	for _, name := range slices.Concat(r.UploadEnv, r.SecretEnv) {
		_, isStored := origin.Env[name]
		if value, isSet := r.Shell.Env[name]; isSet && (!isStored || slices.Contains(r.SecretEnv, name)) {
			delete(origin.Env, name)
			origin.Withheld = slices.DeleteFunc(origin.Withheld, func(other string) bool { return other == name })
			r.sortVariables(map[string]string{name: value}, origin)
			if slices.Contains(r.SecretEnv, name) && !slices.Contains(origin.Needed, name) {
				origin.Needed = append(origin.Needed, name)
			}
		}
	}
}

// checkVariables refuses a line with which the job would lack a variable, here or on the next VM.
func (r *Request) checkVariables(origin *jobdir.Origin, isAdopted bool) error {
	if r.Freeze && len(r.SecretEnv) > 0 {
		return refuse("--secret-env cannot go with --freeze, which saves the job's memory with every variable in it")
	}
	unstored := slices.DeleteFunc(slices.Concat(r.UploadEnv, origin.Needed), func(name string) bool { _, isStored := origin.Env[name]; return isStored })
	if missing := r.unset(slices.Concat(unstored, r.SecretEnv)); missing != "" {
		return refuse("the job needs these variables, which are not set here: %s. Export them first, with an empty value if it can do without", missing)
	} else if missing = r.unset(origin.Withheld); missing != "" {
		r.say("Warning: these variables may be secrets, so the store lacks them, and they are not set here: %s", missing)
	}
	if isAdopted || r.Upload == "" || r.Freeze {
		return nil
	}
	folder := origin.Dir
	if job.WholeOf(folder) != "" {
		folder = origin.Path
	}
	r.findNeeded(origin, folder)
	if doubtful := slices.DeleteFunc(slices.Clone(origin.Needed), func(name string) bool { return r.kindOf(name, r.Shell.Env[name]) == secret }); len(doubtful) > 0 {
		return refuse("the job uses %s, and the agent cannot tell a setting from a secret: for each, add --upload-env NAME if the store may hold its value, or else --secret-env NAME",
			strings.Join(doubtful, ", "))
	}
	r.explainVariables(*origin)
	return nil
}

// findNeeded notes the variables that the job uses and the store would lack. One of the login's that
// the job uses is a setting after all, except the VM's own name.
func (r *Request) findNeeded(origin *jobdir.Origin, folder string) {
	ofLogin := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Shell.Env)), func(name string) bool {
		return name == "HOSTNAME" || r.kindOf(name, r.Shell.Env[name]) != personal
	})
	used := usedBy(r.Run, folder, slices.Concat(origin.Withheld, ofLogin))
	for _, name := range ofLogin {
		if value := r.Shell.Env[name]; slices.Contains(used, name) && isHarmless(name, value) {
			origin.Env[name] = value
		} else if slices.Contains(used, name) {
			origin.Withheld = append(origin.Withheld, name)
		}
	}
	origin.Needed = slices.DeleteFunc(slices.Clone(origin.Withheld), func(name string) bool {
		return !slices.Contains(used, name) && !holdsOptions(name) && !slices.Contains(r.SecretEnv, name)
	})
}

// unset lists those of the variables that the shell lacks.
func (r *Request) unset(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { _, isSet := r.Shell.Env[name]; return isSet }), " ")
}

func (r *Request) explainVariables(origin jobdir.Origin) {
	list := func(format string, names []string) {
		if len(names) > 0 {
			r.say(format, strings.Join(names, " "))
		}
	}
	isNeeded := func(name string) bool { return slices.Contains(origin.Needed, name) }
	isOrdinary := func(name string) bool {
		return programName.MatchString(name) || strings.HasPrefix(origin.Env[name], "/")
	}
	list("These variables are uploaded as settings: %s.", slices.DeleteFunc(slices.Sorted(maps.Keys(origin.Env)), isOrdinary))
	list("These are not uploaded, and the job starts on another VM only once you export them there: %s.",
		slices.DeleteFunc(slices.Clone(origin.Withheld), func(name string) bool { return !isNeeded(name) }))
	list("These are not uploaded, and the job does not seem to use them: %s. If it does, add --upload-env NAME or --secret-env NAME.",
		slices.DeleteFunc(slices.Clone(origin.Withheld), isNeeded))
}
