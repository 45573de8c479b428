package proc

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

var (
	// interpreter matches those that run their first argument which is no option.
	interpreter = regexp.MustCompile(`^(node(js)?|ruby|perl|php|julia|lua|(ba|da|z|k)?sh)[\d.]*$`)
	// rankVariable is what launchers of parallel jobs give each rank.
	rankVariable = regexp.MustCompile(`^((LOCAL_|OMPI_COMM_WORLD_|PMIX?_)?RANK|SLURM_PROCID)=`)
)

// Program is what a process runs, as opposed to what that is given.
type Program struct {
	// Command is the command line up to the script, or only its first word.
	Command []string

	executable, script string
	// launcher is the parent of a process that was started as a rank.
	launcher int
}

// Program looks at the process. What it cannot see stays empty.
func (p Process) Program() Program {
	process, err := procfs.NewProc(p.PID)
	if err != nil {
		return Program{}
	}
	args, _ := process.CmdLine()
	program := Program{Command: args[:min(1, len(args))], executable: p.executable()}
	if python := ParsePython(args); python.Script != "" || python.Module != "" {
		program.Command = args[:len(args)-len(python.Args)]
		program.script = strings.TrimSuffix(filepath.Base(cmp.Or(python.Script, strings.ReplaceAll(python.Module, ".", "/"))), ".py")
	} else if strings.HasPrefix(program.executable, "python") && slices.Contains(args, "-c") {
		program.script = "-c"
	} else if interpreter.MatchString(program.executable) && len(args) > 1 {
		if i := slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }); i >= 0 {
			program.Command, program.script = args[:i+2], filepath.Base(args[i+1])
		}
	}
	if environment, _ := process.Environ(); slices.ContainsFunc(environment, rankVariable.MatchString) {
		stat, _ := process.Stat()
		program.launcher = stat.PPID
	}
	return program
}

// SameJob reports whether two processes may be ranks of one job. In doubt, they may.
func (p Program) SameJob(other Program) bool {
	if p.launcher != 0 && p.launcher == other.launcher {
		return true
	}
	if p.script != "" && other.script != "" {
		return p.script == other.script
	}
	return p.executable == other.executable || p.executable == "" || other.executable == ""
}

// executable is the last element of its path, also after an upgrade has replaced the file.
func (p Process) executable() string {
	path, _ := os.Readlink(p.path("exe"))
	return strings.TrimSuffix(path[strings.LastIndexByte(path, '/')+1:], " (deleted)")
}
