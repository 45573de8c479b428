package oneliner

import (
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
	// personal is for how a login behaves, and is no matter for the next VM.
	personal
)

var (
	personalName = regexp.MustCompile(`^(HOSTNAME|EDITOR|VISUAL|\w*PAGER|BROWSER|LESS(OPEN|CLOSE|CHARSET|HISTFILE|_\w+)?|HIST(SIZE|FILE|FILESIZE|CONTROL|IGNORE|TIMEFORMAT)|LSCOLORS|GREP_COLORS?|XDG_\w+_DIRS|DEBUGINFOD_URLS|which_declare)$`)
	// secretName is surely one. What only has a secretWord may be a setting, as MAX_TOKENS is.
	secretName = regexp.MustCompile(`(?i)(token|secret|pass(word|wd|phrase)?|pwd|(api|access|secret|private)_?key|credentials?)$`)
	secretWord = regexp.MustCompile(`(?i)key|token|secret|pass|pwd|auth|cred|cookie|session|private|salt|signature|hook|dsn|login|licen[cs]e|bearer|phrase|mnemonic|(^|_)(pin|otp|pw|cv[cv])(_|$)`)
	// secretValue matches an address that has a password in it.
	secretValue = regexp.MustCompile(`(?i)://[^/]*:[^/]*@|(pass\w*|pwd?|secret|token|key|licen[cs]e)=`)
	// programName matches the variables that choose a program or a locale.
	programName = regexp.MustCompile(`^(\w*PATH|PERL5LIB|R_LIBS\w*|USER|LOGNAME|LANG|LANGUAGE|TZ|LC_\w+|VIRTUAL_ENV\w*|_?CONDA_(PREFIX\w*|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)|PYENV_VERSION)$`)
	// libraryName matches those of compilers, runtimes and numerical libraries, which no file of the job's need name.
	libraryName = regexp.MustCompile(`^((C|CXX|CPP|F|LD|MAKE|RUST|GO)FLAGS|CC|CXX|FC|GO(GC|MAXPROCS|MEMLIMIT|DEBUG)|PYTHON[A-Z]+|MPLBACKEND|JAVA_(OPTS|TOOL_OPTIONS)|NODE_OPTIONS|` +
		`(OMP|GOMP|KMP|MKL|OPENBLAS|NUMEXPR|NUMBA|MALLOC|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|GLOO|ROCR|HIP|TORCH|PYTORCH|TF_(CPP|ENABLE|FORCE|NUM|GPU|XLA|USE|CUDNN|DETERMINISTIC)|XLA|JAX|PJRT|KERAS|JULIA|OMPI_MCA|I_MPI|GMX)_\w+)$`)
	// optionsName matches those among them that hold a command line, which may have anything in it.
	optionsName = regexp.MustCompile(`(FLAGS|_OPTS|_OPTIONS)$`)
	// warningOrFolder matches a compiler's options that only look as if they could hold a secret.
	warningOrFolder = regexp.MustCompile(`^-(W[a-z-]+$|[IL]/)`)
	// settingName matches a name whose last word says what it sets.
	settingName = regexp.MustCompile(`(?i)(^|_)(model|dataset|split|mode|method|algorithm|optimi[sz]er|backend|device|platform|precision|dtype|format|level|version|` +
		`stage|date|row|epoch|step|iter|iteration|round|trial|sample|batch|size|length|count|limit|rate|lr|timeout|interval|thread|worker|job|rank|shard|index|` +
		`dir|folder|file|home|output|host|port|region|zone|project|experiment|env|environment)s?$`)
	// A seed in words may be that of a wallet.
	seedName, wholeNumber = regexp.MustCompile(`(?i)(^|_)seed$`), regexp.MustCompile(`^\d{1,10}$`)
	// plainValue is a few short words or numbers, and tokenLike a run that is too long for one.
	plainValue, tokenLike = regexp.MustCompile(`^[\w .,:/=+-]{0,32}$`), regexp.MustCompile(`[A-Za-z0-9]{13}`)
	// A switchValue is no secret under any name, and a smallNumber under most.
	switchValue = regexp.MustCompile(`(?i)^(|true|false|yes|no|on|off|none|auto)$`)
	smallNumber = regexp.MustCompile(`^-?(\d{1,3}|\d{1,3}\.\d{1,6}|\d(\.\d{1,3})?[eE][+-]?\d{1,2})$`)
)

func isPlain(value string) bool {
	return plainValue.MatchString(value) && !tokenLike.MatchString(value)
}

func holdsOptions(name string) bool {
	return libraryName.MatchString(name) && optionsName.MatchString(name)
}

func mayBeSecretOption(option string) bool {
	return !warningOrFolder.MatchString(option) && (secretWord.MatchString(option) || strings.Contains(option, "@"))
}

// isHarmless is for a personal variable that the job uses.
func isHarmless(name, value string) bool {
	return !secretWord.MatchString(name) && !secretValue.MatchString(value) && (isPlain(value) || strings.HasPrefix(value, "/") && len(strings.Fields(value)) == 1)
}

func kindOf(name, value string) variableKind {
	_, err := os.Stat(value)
	switch {
	case personalName.MatchString(name):
		return personal
	case strings.HasPrefix(value, "/") && err == nil, switchValue.MatchString(value):
		return setting
	case secretName.MatchString(name), secretValue.MatchString(value), secretWord.MatchString(name) && !isPlain(value):
		return secret
	case secretWord.MatchString(name), holdsOptions(name) && slices.ContainsFunc(strings.Fields(value), mayBeSecretOption):
		return unclear
	case (programName.MatchString(name) || libraryName.MatchString(name)) && !strings.Contains(value, "://"):
		return setting
	case smallNumber.MatchString(value), settingName.MatchString(name) && isPlain(value), seedName.MatchString(name) && wholeNumber.MatchString(value):
		return setting
	}
	return unclear
}

// kindOf goes by the line's flags first.
func (l Line) kindOf(name, value string) variableKind {
	switch kind := kindOf(name, value); {
	case slices.Contains(l.SecretEnv, name):
		return secret
	case slices.Contains(l.UploadEnv, name), kind == unclear && l.Freeze: // a frozen job's memory takes it to the store anyway
		return setting
	default:
		return kind
	}
}

// sortVariables puts each of the shell's variables in origin: with its value, or by its name alone.
func (l Line) sortVariables(env map[string]string, origin *jobdir.Origin) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if kind := l.kindOf(name, env[name]); kind == setting {
			origin.Env[name] = env[name]
		} else if kind != personal {
			origin.Withheld = append(origin.Withheld, name)
		}
	}
}
