package template

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// interpreter tells which of a program's arguments it runs as code. Unlike a shell, such a
// program cannot be handed a variable in the place of an attribute: each has its own syntax.
type interpreter struct {
	// names lack the version, as in python for python3.12.
	names []string
	// code has the options whose value is code, and valued the others whose value may be the next argument.
	code, valued []string
	// attached has the letters of the options that take the rest of their own argument.
	attached string
	// final has the letters of the options after whose value all is the program's own.
	final string
	// file has the options that name the program. Where there are any, the first operand is code without them.
	file []string
}

var interpreters = []interpreter{
	{names: []string{"python", "pypy", "ipython"}, code: []string{"-c"}, valued: []string{"-m", "-W", "-X"}, final: "cm"},
	{names: []string{"perl"}, code: []string{"-e", "-E"}, valued: []string{"-I"}, attached: "CDFMVdimx"},
	{names: []string{"ruby", "jruby"}, code: []string{"-e"}, valued: []string{"-C", "-E", "-I", "-r"}, attached: "FWix"},
	{
		names: []string{"node", "nodejs", "bun"}, code: []string{"-e", "-p", "--eval", "--print"},
		valued: []string{"-C", "-r", "--conditions", "--env-file", "--import", "--input-type", "--loader", "--require"},
	},
	{names: []string{"deno"}, code: []string{"eval"}},
	{names: []string{"php"}, code: []string{"-B", "-E", "-R", "-r"}, valued: []string{"-c", "-d", "-f"}, final: "f"},
	{names: []string{"R", "Rscript"}, code: []string{"-e"}},
	{
		names: []string{"julia"}, code: []string{"-e", "-E", "--eval", "--print"},
		valued: []string{"-J", "-L", "-p", "-t", "--load", "--procs", "--sysimage", "--threads"},
	},
	{names: []string{"lua", "luajit"}, code: []string{"-e"}, valued: []string{"-l"}},
	{
		names: []string{"awk", "gawk", "mawk", "nawk"}, code: []string{"-e", "--source"},
		valued: []string{"-F", "-f", "-v", "--assign", "--field-separator", "--file"}, file: []string{"-f", "--file"},
	},
}

// split returns the option in an argument, and its value if that is there too. Of
// several letters, as in -lane, it takes the first that has a value.
func (p *interpreter) split(arg string) (option, value string) {
	if !strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "--") {
		option, value, _ = strings.Cut(arg, "=")
		return option, value
	}
	for i := 1; i < len(arg); i++ {
		option, value = "-"+arg[i:i+1], arg[i+1:]
		if slices.Contains(p.code, option) && slices.Contains(p.code, "-"+value) {
			continue // as in node -pe
		} else if slices.Contains(p.code, option) || slices.Contains(p.valued, option) || strings.Contains(p.attached, option[1:]) {
			return option, value
		}
	}
	return arg, ""
}

// read takes the arguments after the program's name. readsInput says that it has its code from standard input.
func (p *interpreter) read(args []string) (code []string, readsInput bool) {
	hasProgram, at := false, 0
	for ; at < len(args) && args[at] != "-"; at++ {
		option, value := p.split(args[at])
		isCode := slices.Contains(p.code, option)
		if !isCode && !strings.HasPrefix(option, "-") {
			break
		}
		for !strings.HasPrefix(option, "-") && at+1 < len(args) && strings.HasPrefix(args[at+1], "-") {
			at++ // a subcommand's own options
		}
		if (isCode || slices.Contains(p.valued, option)) && value == "" && at+1 < len(args) {
			at++
			value = args[at]
		}
		if hasProgram = hasProgram || isCode || slices.Contains(p.file, option); isCode {
			code = append(code, value)
		}
		if len(option) == 2 && strings.Contains(p.final, option[1:]) {
			return code, false
		}
	}
	if at < len(args) && p.file != nil && !hasProgram {
		return args[at : at+1], false
	}
	return code, !hasProgram && (at == len(args) || args[at] == "-")
}

// For the namingPrograms, the namingOptions take a name that need not be a program's, as in docker run --user node.
var (
	namingPrograms = []string{"docker", "docker-compose", "podman", "nerdctl", "sudo", "runuser"}
	namingOptions  = []string{"-u", "--user", "--name"}
)

// endsInNamingOption goes by the nearest launcher, since systemd-run --user and nsenter -u take no name.
func endsInNamingOption(words []string) bool {
	if len(words) == 0 || !slices.Contains(namingOptions, words[len(words)-1]) {
		return false
	}
	for _, word := range slices.Backward(words) {
		if name := filepath.Base(word); slices.Contains(namingPrograms, name) {
			return true
		} else if slices.Contains([]string{"systemd-run", "nsenter", "unshare"}, name) {
			return false
		}
	}
	return false
}

// CheckCode refuses an attribute in the code that a command gives to an interpreter, which
// may stand anywhere: after env, sudo, uv run or docker exec. input is its standard input.
func CheckCode(command []string, input string) error {
	for i, arg := range command {
		name := filepath.Base(arg)
		known := slices.IndexFunc(interpreters, func(p interpreter) bool { return slices.Contains(p.names, strings.TrimRight(name, "0123456789.")) })
		if known < 0 || endsInNamingOption(command[:i]) {
			continue
		}
		code, readsInput := interpreters[known].read(command[i+1:])
		if readsInput {
			code = append(code, input)
		}
		for _, text := range code {
			if names := Script(text).Attributes(); len(names) > 0 {
				return fmt.Errorf("${attr:%s} stands in the code of %s, which would run its value: pass it as an argument, or through `env`", names[0], name)
			}
		}
	}
	return nil
}
