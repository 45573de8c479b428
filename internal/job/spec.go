package job

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/runner"
)

// Spec says how to run the job after so many earlier starts.
func (j *Job) Spec(stateDir string, vm event.Instance, restarts int) (spec runner.Spec, err error) {
	command, err := j.Prepare(*j.Command, vm, map[string]string{RestartsVariable: strconv.Itoa(restarts), RestoredVariable: j.Saver.NewestSave()})
	if err != nil {
		return spec, err
	}
	program, err := command.Program()
	if err != nil {
		return spec, err
	}
	spec = runner.Spec{Program: program.Path, Args: command.Args, Dir: confine.RealPath(j.Dir()), Credential: command.User.Credential(), Umask: int(j.Umask)}
	env := map[string]string{}
	for _, variable := range command.Environment() {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	if j.EndsWithSIGTERM() {
		j.askMakeForTargets(env)
	}
	if env["PWD"] = spec.Dir; j.Freeze {
		// A Go program listens with multipath TCP, which criu cannot dump.
		env["GODEBUG"] = strings.TrimSuffix("multipathtcp=0,"+env["GODEBUG"], ",")
		spec.Freeze, err = j.freezeSetup(stateDir, spec)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		spec.Env = append(spec.Env, name+"="+env[name])
	}
	return spec, err
}

func (j *Job) freezeSetup(stateDir string, spec runner.Spec) (*freeze.Setup, error) {
	criu, err := freeze.FindCriu()
	if err != nil {
		return nil, fmt.Errorf("`freeze` needs criu: %w", err)
	}
	setup := &freeze.Setup{
		Criu: criu, Job: j.Name(), Folder: confine.RealPath(j.Folder()), Exclude: j.Saver.Exclude, Scratch: j.LocalDir(stateDir),
		Command: j.identity(spec.Dir), UID: spec.UID(),
	}
	setup.Shared = slices.Concat([]string{setup.Folder, spec.Dir, confine.RealPath(criu)}, j.temporaryArguments(append([]string{spec.Program}, spec.Args[1:]...)))
	return setup, nil
}

// temporaryArguments finds what the arguments name in /tmp and /dev/shm, outside the job's folders.
// For a file that the job is yet to write, that is the folder above.
func (j *Job) temporaryArguments(args []string) (paths []string) {
	for _, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		if !filepath.IsAbs(arg) {
			arg = cmp.Or(value, arg)
		}
		if !filepath.IsAbs(arg) || !freeze.IsPrivate(arg) {
			continue
		}
		if arg = confine.RealPath(arg); confine.LookUp(arg) != nil {
			arg = filepath.Dir(arg)
		}
		if !confine.IsWithin(arg, confine.RealPath(j.Folder())) && !confine.IsWithin(arg, confine.RealPath(j.Dir())) {
			paths = append(paths, arg)
		}
	}
	return paths
}
