package oneliner

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"spot-agent/internal/job/jobdir"
)

// The job on the next VM needs its settings, or it would give another result. Its secrets must stay out of the
// store. So a value travels only if it is known for a setting, and where that is unclear and matters, the person says.

type variableKind int

const (
	unclear variableKind = iota
	setting
	secret
)

var (
	secretName = regexp.MustCompile(`(?i)key|token|secret|pass|pwd|auth|cred|cookie|session|private|salt|signature|hook|dsn|login|licen[cs]e|bearer|phrase|mnemonic|(^|_)(pin|otp|pw)(_|$)`)
	// secretValue matches an address that has a password in it.
	secretValue = regexp.MustCompile(`(?i)://[^/]*:[^/]*@|(pass\w*|pwd|secret|token|key)=`)
	// programName matches the variables that choose a program or a locale.
	programName = regexp.MustCompile(`^(\w*PATH|USER|LOGNAME|LANG|LANGUAGE|TZ|LC_\w+|VIRTUAL_ENV\w*|_?CONDA_(PREFIX\w*|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)|PYENV_VERSION)$`)
	// libraryName matches those of compilers, runtimes and numerical libraries, which no file of the job's need name.
	libraryName = regexp.MustCompile(`^((C|CXX|CPP|F|LD|MAKE|RUST|GO)FLAGS|CC|CXX|FC|GO(GC|MAXPROCS|MEMLIMIT|DEBUG)|PYTHON[A-Z]+|MPLBACKEND|` +
		`(OMP|GOMP|KMP|MKL|OPENBLAS|NUMEXPR|NUMBA|MALLOC|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|GLOO|ROCR|HIP|TORCH|PYTORCH|TF_(CPP|ENABLE|FORCE|NUM|GPU|XLA|USE|CUDNN|DETERMINISTIC)|XLA|JAX|PJRT|KERAS|JULIA|OMPI_MCA|I_MPI|GMX)_\w+)$`)
	// settingName matches a name whose last word says what it sets.
	settingName = regexp.MustCompile(`(?i)(^|_)(seed|model|dataset|split|mode|method|algorithm|optimi[sz]er|backend|device|platform|precision|dtype|format|level|version|` +
		`epoch|step|iter|iteration|round|trial|sample|batch|size|length|count|limit|rate|lr|timeout|interval|thread|worker|job|rank|shard|index|` +
		`dir|folder|file|home|output|host|port|region|zone|project|experiment|env|environment)s?$`)
	// plainValue is a few short words or numbers, and tokenLike a run that is too long for one.
	plainValue, tokenLike = regexp.MustCompile(`^[\w .,:/=+-]{0,32}$`), regexp.MustCompile(`[A-Za-z0-9]{13}`)
	// tinyValue has too little in it to be a secret.
	tinyValue = regexp.MustCompile(`(?i)^(|true|false|yes|no|on|off|none|auto|-?\d{1,3}|-?\d{1,3}\.\d{1,6}|-?\d(\.\d{1,3})?e[+-]?\d{1,2})$`)
)

func isPlain(value string) bool {
	return plainValue.MatchString(value) && !tokenLike.MatchString(value)
}

func kindOf(name, value string) variableKind {
	_, err := os.Stat(value)
	switch {
	case strings.HasPrefix(value, "/") && err == nil:
		return setting
	case secretName.MatchString(name), secretValue.MatchString(value):
		return secret
	case (programName.MatchString(name) || libraryName.MatchString(name)) && !strings.Contains(value, "://"):
		return setting
	case tinyValue.MatchString(value), settingName.MatchString(name) && isPlain(value):
		return setting
	}
	return unclear
}

// kindOf goes by the line's flags first.
func (l Line) kindOf(name, value string) variableKind {
	switch kind := kindOf(name, value); {
	case slices.Contains(l.SecretEnv, name):
		return secret
	case slices.Contains(l.UploadEnv, name):
		return setting
	case kind == unclear && l.Freeze && isPlain(value): // the job's memory takes it to the store anyway
		return setting
	default:
		return kind
	}
}

// sortVariables puts each of the shell's variables in origin: with its value, or by its name alone.
func (l Line) sortVariables(env map[string]string, origin *jobdir.Origin) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if l.kindOf(name, env[name]) == setting {
			origin.Env[name] = env[name]
		} else {
			origin.Withheld = append(origin.Withheld, name)
		}
	}
}

// applyFlags changes an origin from the store as the line now says.
func (r *Request) applyFlags(origin *jobdir.Origin) {
	for _, name := range slices.Concat(r.UploadEnv, r.SecretEnv) {
		_, isStored := origin.Env[name]
		if value, isSet := r.Shell.Env[name]; isSet && (!isStored || slices.Contains(r.SecretEnv, name)) {
			delete(origin.Env, name)
			origin.Withheld = slices.DeleteFunc(origin.Withheld, func(other string) bool { return other == name })
			r.sortVariables(map[string]string{name: value}, origin)
		}
	}
}

// checkVariables refuses a line with which the job would lack a variable, here or on the next VM.
func (r *Request) checkVariables(origin jobdir.Origin, isAdopted bool) error {
	for _, name := range slices.Concat(r.UploadEnv, r.SecretEnv) {
		_, isSet := r.Shell.Env[name]
		if _, isStored := origin.Env[name]; !isSet && !isStored {
			return refuse("the line names the variable %s, which is not set here: export it first", name)
		}
	}
	if r.Upload == "" {
		return nil
	}
	var missing, doubtful []string
	for _, name := range origin.Withheld {
		if value, isSet := r.Shell.Env[name]; !isSet {
			missing = append(missing, name)
		} else if !isAdopted && r.kindOf(name, value) == unclear {
			doubtful = append(doubtful, name)
		}
	}
	if used := usedBy(r.Run, origin.Dir, doubtful); len(used) > 0 {
		return refuse("the job uses %s, and the agent cannot tell a setting from a secret: add %s to store the value for the next VM, or %s to keep it out of the store",
			strings.Join(used, ", "), flagFor("upload-env", used), flagFor("secret-env", used))
	} else if len(doubtful) > 0 {
		r.say("These variables are not uploaded: %s. If the job needs one on the next VM, add --upload-env NAME.", strings.Join(doubtful, " "))
	}
	if len(missing) > 0 {
		r.say("Warning: these variables may be secrets, so the store lacks them, and they are not set here: %s", strings.Join(missing, " "))
	}
	return nil
}

func flagFor(flag string, names []string) string {
	return fmt.Sprintf("--%s %s", flag, strings.Join(names, ","))
}
