package action

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"spot-agent/internal/action/template"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

var (
	// spotPlaceholder matches ${SPOT_…} and its escape. Any other ${…} is the program's own.
	spotPlaceholder = regexp.MustCompile(`\$?\$\{(SPOT_[^}]*)\}`)
	// scriptVariable matches a script's use of a variable: a test before it, its name, and an operator after it.
	scriptVariable = regexp.MustCompile(`(\s-[nz]\s+"?)?\$(?:(SPOT_\w+)|\{(SPOT_\w+)(:?[-=+?])?)`)

	bourneShell = regexp.MustCompile(`^(r?ba|da|a|z|m?k|ya)?sh[\d.]*(-static)?$`)
	otherShells = []string{"fish", "csh", "tcsh"}
	// shellCallers hand the value of their -c to a shell.
	shellCallers  = []string{"su", "runuser", "flock", "script", "sg"}
	commandOption = regexp.MustCompile(`^(?:-[a-bd-zA-Z]*c|--(?:session-)?command=?)((?s).*)$`)
	// plainValue means the same to a shell, quoted or not.
	plainValue = regexp.MustCompile(`^[\w.:/@+=-]*$`)
)

// arguments are a command's program and what it is given.
type arguments []string

// script is an argument that a shell will read as code.
type script struct {
	// start is where the code begins, after an option such as --command=.
	start int
	// bourne says that it is in the language of sh.
	bourne bool
}

// IsScript reports whether a shell will read the argument at this index as code.
func IsScript(args []string, at int) bool {
	_, is := arguments(args).scripts()[at]
	return is
}

// scripts finds them by index. A shell may stand anywhere: after env, sudo, timeout or docker exec.
func (a arguments) scripts() map[int]script {
	found := map[int]script{}
	for i, arg := range a {
		switch name := filepath.Base(arg); {
		case bourneShell.MatchString(name) || slices.Contains(otherShells, name):
			if at, ok := a.shellScript(i + 1); ok {
				found[at] = script{bourne: bourneShell.MatchString(name)}
			}
		case slices.Contains(shellCallers, name):
			own := a
			if name == "flock" {
				own = a[:a.afterLockFile(i+1)]
			}
			if at, start, ok := own.optionScript(i + 1); ok {
				found[at] = script{start: start, bourne: true}
			}
		case name == "env" && i+1 < len(a) && (strings.HasPrefix(a[i+1], "-S") || strings.HasPrefix(a[i+1], "--split-string")):
			// env splits this into a command, and replaces ${…} itself.
			if found[i+1] = (script{}); a[i+1] == "-S" || a[i+1] == "--split-string" {
				found[i+2] = script{}
			}
		}
	}
	return found
}

// shellScript reads a shell's options. With a c among them, the first operand is the script.
func (a arguments) shellScript(at int) (int, bool) {
	inline := false
	for ; at < len(a); at++ {
		switch arg := a[at]; {
		case arg == "--" || arg == "-":
			return at + 1, inline
		case arg == "--rcfile" || arg == "--init-file":
			at++
		case strings.HasPrefix(arg, "--"):
			inline = inline || arg == "--command"
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			inline = inline || strings.Contains(arg, "c")
			at += strings.Count(strings.ToLower(arg), "o") // as in -euo pipefail
		default:
			return at, inline
		}
	}
	return 0, false
}

// afterLockFile returns where flock's own arguments end: a later -c is its program's.
func (a arguments) afterLockFile(at int) int {
	for ; at < len(a) && strings.HasPrefix(a[at], "-"); at++ {
		if slices.Contains([]string{"-w", "--wait", "--timeout", "-E", "--conflict-exit-code"}, a[at]) {
			at++
		}
	}
	return min(at+2, len(a))
}

// optionScript finds the value of -c, unless that is an option of the program after `runuser -u NAME --`.
func (a arguments) optionScript(from int) (at, start int, ok bool) {
	for at = from; at < len(a); at++ {
		if a[at] == "--" && slices.ContainsFunc(a[from:at], func(arg string) bool { return strings.HasPrefix(arg, "-u") || strings.HasPrefix(arg, "--user") }) {
			break
		}
		if option := commandOption.FindStringSubmatch(a[at]); option != nil && option[1] == "" {
			return at + 1, 0, true
		} else if option != nil {
			return at, len(a[at]) - len(option[1]), true
		}
	}
	return 0, 0, false
}

// check rejects a placeholder that nothing would fill.
func (a arguments) check() error {
	scripts := a.scripts()
	for i, arg := range a {
		if _, isScript := scripts[i]; isScript {
			continue
		}
		for _, match := range spotPlaceholder.FindAllStringSubmatch(arg, -1) {
			switch name := match[1]; {
			case strings.HasPrefix(match[0], "$$") || slices.Contains(template.Variables, name):
			case slices.Contains(template.EnvironmentOnly, name):
				return fmt.Errorf("%s is only in the environment: read it in a script", name)
			default:
				return fmt.Errorf("unknown variable ${%s}: %s", name, strictyaml.Hint(name, template.Variables))
			}
		}
	}
	return nil
}

// expand fills in ${SPOT_…}. A script gets no value as text, because it reads the
// variable itself, but one that needs a missing value is not run.
func (a arguments) expand(turn *turns.Turn) ([]string, error) {
	args, scripts := slices.Clone(a), a.scripts()
	remote := false
	for i, arg := range a {
		var err error
		if s, isScript := scripts[i]; isScript {
			args[i], err = s.guard(arg, turn, !bourneShell.MatchString(filepath.Base(a[0])))
		} else {
			args[i], err = expandArgument(arg, turn, remote)
		}
		if err != nil {
			return nil, err
		}
		remote = remote || filepath.Base(arg) == "ssh"
	}
	return args, nil
}

// expandArgument allows only plain values in a remote argument, which ssh joins into
// a script for a shell that has none of the variables.
func expandArgument(arg string, turn *turns.Turn, remote bool) (expanded string, err error) {
	expanded = spotPlaceholder.ReplaceAllStringFunc(arg, func(whole string) (value string) {
		if strings.HasPrefix(whole, "$$") || err != nil {
			return whole[1:]
		}
		name := whole[len("${") : len(whole)-len("}")]
		if value, err = template.Variable(turn, name); remote && !plainValue.MatchString(value) {
			err = fmt.Errorf("the shell behind ssh would read the value of %s as code", name)
		}
		return strings.ReplaceAll(value, "\x00", "")
	})
	return expanded, err
}

// guard makes sure that a script has the variables that it needs. A wrapper such as
// sudo may drop them on the way, so behind one the shell is told to check too.
func (s script) guard(arg string, turn *turns.Turn, wrapped bool) (string, error) {
	checks := ""
	for _, name := range neededBy(arg) {
		if _, err := template.Variable(turn, name); err != nil {
			return "", fmt.Errorf("the script was not run, because %w", err)
		}
		if wrapped && s.bourne {
			checks += `: "${` + name + `?}"; `
		}
	}
	return arg[:s.start] + checks + arg[s.start:], nil
}

// neededBy lists the variables that a script uses with no default, and before any test of its own.
func neededBy(code string) (needed []string) {
	seen := map[string]bool{}
	for _, use := range scriptVariable.FindAllStringSubmatch(code, -1) {
		test, name, operator := use[1], use[2]+use[3], use[4]
		if seen[name] || !slices.Contains(template.Variables, name) || template.MayBeEmpty(name) || test == "" && strings.HasSuffix(operator, "-") {
			continue
		}
		if seen[name] = true; test == "" && operator == "" {
			needed = append(needed, name)
		}
	}
	return needed
}
