package proc

import (
	"path/filepath"
	"slices"
	"strings"
)

// A launcher carries its workload's command line, but would die of its signal.
// What runs a script in its own process, as cProfile and mpi4py do, is none.
var (
	launchers = []string{
		"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh",
		"sudo", "su", "doas", "runuser", "tmux", "tmux:", "screen", "SCREEN",
		"nohup", "setsid", "timeout", "time", "flock", "xargs", "tini", "dumb-init", "docker-init",
		"uv", "conda", "mamba", "micromamba", "pixi",
		"torchrun", "pt_elastic", "accelerate", "deepspeed",
		"mpirun", "mpiexec", "mpiexec.hydra", "mpirun.openmpi", "mpiexec.openmpi", "mpirun.mpich", "mpiexec.mpich",
		"orterun", "prterun", "srun", "pdsh", "spot-agent",
	}
	// launcherScripts count only when Python runs them, and with these first
	// arguments: other programs have such names, and "ray start" is a workload.
	launcherScripts = []string{
		"accelerate-launch", "ds", "deepspeed.pt", "torchx", "horovodrun", "composer", "fleetrun",
		"fabric run", "lightning run", "colossalai run", "ray job submit", "pdm run", "watchmedo auto-restart",
	}
	// launcherModules are run with -m, or by the path of their file.
	launcherModules = []string{
		"torch.distributed.run", "torch.distributed.launch", "torch.backends.xeon.run_cpu", "torch_xla.distributed.xla_dist",
		"accelerate.commands.launch", "accelerate.commands.accelerate_cli",
		"deepspeed.launcher.launch", "deepspeed.launcher.runner",
		"lightning.fabric.cli", "lightning_fabric.cli", "torchx.cli.main", "horovod.runner.launch",
		"composer.cli.launcher", "paddle.distributed.launch",
	}
)

func (c candidate) isLauncher() bool {
	first, _, _ := strings.Cut(c.Comm, " ")
	if slices.Contains(launchers, first) || slices.Contains(launchers, c.arg(0)) {
		return true
	}
	python := ParsePython(c.args)
	name, module := python.Module, "."+python.Module
	if python.Script != "" {
		name, module = filepath.Base(python.Script), "."+strings.ReplaceAll(strings.TrimSuffix(python.Script, ".py"), "/", ".")
	}
	command := name + " " + strings.Join(python.Args, " ") + " "
	return slices.Contains(launchers, name) ||
		slices.ContainsFunc(launcherScripts, func(script string) bool { return strings.HasPrefix(command, script+" ") }) ||
		slices.ContainsFunc(launcherModules, func(known string) bool { return strings.HasSuffix(module, "."+known) })
}

// Python is what an interpreter runs: a script or a module, with its arguments.
type Python struct {
	Script, Module string
	Args           []string
}

// ParsePython reads a command line as Python does. It returns the zero value for
// another program, and for code that comes from -c or standard input.
func ParsePython(args []string) Python {
	if len(args) == 0 || !strings.Contains(filepath.Base(args[0]), "python") {
		return Python{}
	}
	for rest := args[1:]; len(rest) > 0 && rest[0] != "-"; {
		arg := rest[0]
		rest = rest[1:]
		if !strings.HasPrefix(arg, "-") {
			return Python{Script: arg, Args: rest}
		}
		if arg == "--check-hash-based-pycs" { // the one long option with a value
			arg = "-X"
		}
		// Letters can be joined, as in -um. A value is the rest of the word, or the next one.
		i := strings.IndexAny(arg, "cmWX")
		if i < 0 {
			continue
		}
		value := arg[i+1:]
		if value == "" && len(rest) > 0 {
			value, rest = rest[0], rest[1:]
		}
		switch arg[i] {
		case 'c':
			return Python{}
		case 'm':
			return Python{Module: value, Args: rest}
		}
	}
	return Python{}
}
