package action

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"spot-agent/internal/action/template"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

var (
	// Placeholder matches ${SPOT_…}, ${attr:NAME} and their escapes in an argument. Any other ${…} is the program's own.
	Placeholder = regexp.MustCompile(`\$?\$\{(SPOT_[^}]*|attr:\w[^}]*)\}`)
	// scriptVariable matches a script's use of a variable: a test before it, its name, and an operator after it.
	scriptVariable = regexp.MustCompile(`(\s-[nz]\s+"?)?\$(?:(SPOT_\w+)|\{(SPOT_\w+)(:?[-=+?])?)`)

	bourneShell = regexp.MustCompile(`^(r?ba|da|a|z|m?k|ya)?sh[\d.]*(-static)?$`)
	otherShells = []string{"fish", "csh", "tcsh"}
	// shellCallers hand the value of their -c to a shell.
	shellCallers  = []string{"su", "runuser", "flock", "script", "sg"}
	commandOption = regexp.MustCompile(`^(?:-[a-bd-zA-Z]*c|--(?:session-)?command=?)((?s).*)$`)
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
		for _, match := range Placeholder.FindAllStringSubmatch(arg, -1) {
			switch name := match[1]; {
			case strings.HasPrefix(match[0], "$$") || strings.HasPrefix(name, template.AttributePrefix) || slices.Contains(template.Variables, name):
			case slices.Contains(template.EnvironmentOnly, name):
				return fmt.Errorf("%s is only in the environment: read it in a script", name)
			default:
				return fmt.Errorf("unknown variable ${%s}: %s", name, strictyaml.Hint(name, template.Variables))
			}
		}
	}
	return nil
}

// bind looks up the attributes that they name.
func (a arguments) bind(d *strictyaml.Decoder, node *yaml.Node) {
	values, scripts := template.Attributes{}, a.scripts()
	for _, name := range AttributesIn(a) {
		values[name] = d.BindAttribute(node, name)
	}
	if len(values) == 0 {
		return
	} else if err := template.CheckCode(a, ""); err != nil {
		d.Reject(node, "%v", err)
	}
	for i, arg := range a {
		if code := template.Script(arg); !scripts[i].bourne {
			continue
		} else if err := cmp.Or(code.CheckCode(), code.CheckValues(values)); err != nil {
			d.Reject(node, "%v", err)
		} else if names := code.Unreachable(); len(names) > 0 {
			d.WarnAt(node, "${attr:%s} stands in single quotes or a quoted here-document, where the shell does not fill it in", names[0])
		}
	}
}

// AttributesIn lists the names of those that a command uses.
func AttributesIn(args []string) (names []string) {
	scripts := arguments(args).scripts()
	for i, arg := range args {
		if _, isScript := scripts[i]; isScript {
			names = append(names, template.Script(arg).Attributes()...)
			continue
		}
		for _, match := range Placeholder.FindAllStringSubmatch(arg, -1) {
			if name, isAttribute := strings.CutPrefix(match[1], template.AttributePrefix); isAttribute && !strings.HasPrefix(match[0], "$$") {
				names = append(names, name)
			}
		}
	}
	return names
}

// Values are what a command's placeholders stand for.
type Values struct {
	Attributes template.Attributes
	// Variable gives that of a ${SPOT_…}.
	Variable func(name string) (string, error)
	// Needed lists the variables without which a script must not run. It may be nil.
	Needed func(code string) []string
}

func valuesOf(turn *turns.Turn) Values {
	return Values{turn.Attributes, func(name string) (string, error) { return template.Variable(turn, name) }, neededBy}
}

// Expand fills in the placeholders. A script gets no value as text, because it reads a
// variable itself, but one that needs a missing value is not run. variables has the
// NAME=VALUE pairs of the attributes that scripts use.
func (v Values) Expand(command []string) (args, variables []string, err error) {
	args, scripts := slices.Clone(command), arguments(command).scripts()
	remote := false
	for i, arg := range command {
		var used []string
		if s, isScript := scripts[i]; isScript {
			args[i], used, err = v.guard(s, arg, !bourneShell.MatchString(filepath.Base(command[0])))
		} else {
			args[i], err = v.expandArgument(arg, remote)
		}
		if err != nil {
			return nil, nil, err
		}
		variables, remote = append(variables, used...), remote || filepath.Base(arg) == "ssh"
	}
	return args, variables, nil
}

// expandArgument allows only plain values in a remote argument, which ssh joins into
// a script for a shell that has none of the variables.
func (v Values) expandArgument(arg string, remote bool) (expanded string, err error) {
	expanded = Placeholder.ReplaceAllStringFunc(arg, func(whole string) (value string) {
		if strings.HasPrefix(whole, "$$") || err != nil {
			return whole[1:]
		}
		name := whole[len("${") : len(whole)-len("}")]
		if attribute, isAttribute := strings.CutPrefix(name, template.AttributePrefix); isAttribute {
			value, err = v.Attributes.Value(attribute)
		} else {
			value, err = v.Variable(name)
		}
		if remote && !template.PlainValue.MatchString(value) {
			err = fmt.Errorf("the shell behind ssh would read the value of %s as code", name)
		}
		return strings.ReplaceAll(value, "\x00", "")
	})
	return expanded, err
}

// guard makes sure that a script has the variables that it needs. A wrapper such as
// sudo may drop them on the way, so behind one the shell is told to check too.
func (v Values) guard(s script, arg string, wrapped bool) (guarded string, variables []string, err error) {
	var needed []string
	if v.Needed != nil {
		needed = v.Needed(arg)
	}
	for _, name := range needed {
		if _, err := v.Variable(name); err != nil {
			return "", nil, fmt.Errorf("the script was not run, because %w", err)
		}
	}
	code, variables, err := template.Script(arg[s.start:]).WithVariables(v.Attributes, s.bourne)
	for _, pair := range variables {
		name, _, _ := strings.Cut(pair, "=")
		needed = append(needed, name)
	}
	checks := ""
	for _, name := range needed {
		if wrapped && s.bourne {
			checks += `: "${` + name + `?}"; `
		}
	}
	return arg[:s.start] + checks + code, variables, err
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
