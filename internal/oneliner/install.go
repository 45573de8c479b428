// Package oneliner is `spot-agent job run`: it makes a job's config of a command line and the shell that it was typed in.
package oneliner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc/spawn"
	"spot-agent/internal/store/backend"
	"spot-agent/internal/ui/humanize"
)

// Request is one `job run`.
type Request struct {
	Line
	Shell Shell
	// Current is the config as it is now.
	Current  *config.Config
	Metadata config.Metadata
	Identify func() event.Instance
	// Again takes the shell anew, and nothing from an earlier run.
	Again bool
	Out   io.Writer
}

// Refusal is a mistake in the line.
type Refusal struct{ error }

func refuse(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// File is where a job's config is, if `job run` wrote it.
func File(cfg *config.Config, name string) string {
	return filepath.Join(filepath.Dir(cfg.Path), "conf.d", name+".yaml")
}

// IsOwn reports whether `job run` wrote a file.
func IsOwn(path string) bool {
	text, _ := os.ReadFile(path)
	return bytes.HasPrefix(text, []byte(header))
}

// Install returns a config that has the job. It writes nothing unless the job can be expected to start and be saved.
func (r *Request) Install(ctx context.Context) (*config.Config, error) {
	if err := job.CheckName(r.Name); err != nil {
		return nil, Refusal{err}
	}
	if len(r.Run) == 1 && strings.Contains(r.Run[0], " ") && confine.LookUp(r.Run[0]) != nil {
		return nil, refuse("there is no program of that whole name: for a line of the shell's, write -- sh -c 'LINE'")
	}
	if existing, _ := r.Current.Jobs.Find(r.Name); existing != nil {
		r.Name = existing.Name()
		if isKept, err := r.keeps(ctx, existing); isKept || err != nil {
			return r.Current, err
		}
	}
	path := File(r.Current, r.Name)
	earlier, err := os.ReadFile(path)
	if err == nil && !IsOwn(path) {
		return nil, refuse("%s exists, and `job run` did not write it: choose another name", path)
	}
	origin, isAdopted, err := r.chooseOrigin(ctx)
	if err == nil {
		err = r.checkVariables(&origin, isAdopted)
	}
	if err != nil {
		return nil, err
	}
	text, candidate, err := r.parse(origin)
	if err == nil {
		err = r.try(ctx, candidate, isAdopted)
	}
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return nil, err
	}
	// The orders come first, since a daemon that finds the file starts the job.
	stateDir := string(r.Current.StateDir)
	if err := candidate.SetOrders(stateDir, job.Orders{Again: r.Again, Origin: &origin}); err != nil {
		return nil, err
	} else if err := writeDurably(path, text); err != nil {
		return nil, err
	}
	cfg, err := r.Metadata.Load(r.Current.Path)
	if err != nil && earlier != nil {
		return nil, errors.Join(err, writeDurably(path, earlier), candidate.SetOrders(stateDir, job.Orders{}))
	} else if err != nil {
		return nil, errors.Join(err, os.Remove(path), candidate.SetOrders(stateDir, job.Orders{}))
	}
	return cfg, nil
}

func writeDurably(path string, text []byte) error {
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600)); err != nil {
		return err
	}
	return durable.Trees(path)
}

// isScript is true where nobody has chosen the folder: a startup script runs in /, and a login starts at home.
func (r *Request) isScript() bool { return job.WholeOf(r.Shell.Dir) != "" }

// keeps reports whether the line only carries a job of the config on.
func (r *Request) keeps(ctx context.Context, existing *job.Job) (bool, error) {
	path := File(r.Current, existing.Name())
	text, _ := os.ReadFile(path)
	_, noKeeper := existing.Look(ctx)
	isHere := existing.Dir() == r.Shell.Dir
	switch {
	case !IsOwn(path):
		return false, refuse("the config has a job %q that `job run` did not write: start it with `spot-agent job start %[1]s`, or choose another name", existing.Name())
	case bytes.Contains(text, []byte(r.stamp())) && (isHere && !r.Again || !isHere && r.isScript()):
		return true, nil
	case !isHere:
		return false, refuse("job %s works in %s: choose another name, or run `spot-agent job remove %[1]s` first", existing.Name(), existing.Dir())
	case noKeeper == nil:
		return false, refuse("job %s is running: to change it, run `spot-agent job stop %[1]s` first", existing.Name())
	}
	return false, nil
}

func (r *Request) parse(origin jobdir.Origin) ([]byte, *job.Job, error) {
	text, err := r.Config(origin, r.Shell.Env)
	if err != nil {
		return nil, nil, Refusal{err}
	}
	cfg, err := r.Metadata.Parse("job run", text)
	if problems, isMistaken := errors.AsType[strictyaml.Problems](err); isMistaken {
		return nil, nil, refuse("%s", problems[slices.IndexFunc(problems, func(p strictyaml.Problem) bool { return !p.Warning })].Message)
	} else if err != nil {
		return nil, nil, err
	}
	return text, cfg.Jobs[0], nil
}

// chooseOrigin prefers that of the job in the store, unless a person has chosen another folder for one that can move.
func (r *Request) chooseOrigin(ctx context.Context) (origin jobdir.Origin, isAdopted bool, err error) {
	origin = r.Origin(r.Shell)
	stored, err := r.lookInStore(ctx, origin)
	if err != nil {
		return origin, false, err
	}
	if stored != nil && stored.Command == origin.Command && (r.isScript() || !r.Again && (r.Freeze || stored.Dir == origin.Dir)) {
		if flag, was := r.changedFlag(stored); flag != "" {
			return origin, false, refuse("%s has this job with %s %s: keep that, or add --again to start anew with yours", r.Upload, flag, was)
		}
		r.say("%s has this job, so it keeps the folder, the user and the variables that it first had.", r.Upload)
		// Without it, PATH would lead to another Python.
		for _, name := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
			if env := stored.Env[name]; env != "" && !confine.IsWithin(env, cmp.Or(stored.Path, stored.Dir)) && confine.LookUp(env) != nil {
				return origin, false, fmt.Errorf("the job runs in the environment %s, which this VM lacks: make it there first", env)
			}
		}
		r.applyFlags(stored)
		return *stored, true, nil
	}
	if stored != nil && r.isScript() && r.Path == "" {
		return origin, false, refuse("%s has this job with another command: give the same one, or run this in the job's folder, %s", r.Upload, stored.Dir)
	} else if whole := job.WholeOf(origin.Dir); whole != "" && r.Path == "" && (r.Upload != "" || r.Freeze) {
		return origin, false, refuse("%s is %s, where keys live, so it is not saved by default: run this in a folder of the job's own, or name what to save with --path", origin.Dir, whole)
	} else if stored == nil && origin.Path != "" && confine.LookUp(origin.Path) != nil {
		// The agent would make a mistyped folder, and then save that in place of the work.
		return origin, false, refuse("%s does not exist: correct --path, or make that folder first", origin.Path)
	}
	return origin, false, nil
}

// changedFlag names one that a person has changed, and that the stored job would overrule, with its stored value.
func (r *Request) changedFlag(stored *jobdir.Origin) (flag, was string) {
	switch folder := cmp.Or(stored.Path, stored.Dir); {
	case r.isScript():
	case cmp.Or(r.pathFrom(stored.Dir), stored.Dir) != folder:
		return "--path", folder
	case r.User != "" && r.User != stored.User:
		return "--user", stored.User
	}
	return "", ""
}

func (r *Request) lookInStore(ctx context.Context, origin jobdir.Origin) (*jobdir.Origin, error) {
	if r.Upload == "" {
		return nil, nil
	}
	// Only the store matters yet, so the folder is one that no check objects to.
	origin.Dir, origin.Path = "/job", ""
	onlyStore := Request{Line: Line{Name: r.Name, Run: r.Run, Upload: r.Upload}, Metadata: r.Metadata}
	_, candidate, err := onlyStore.parse(origin)
	if err != nil {
		return nil, err
	}
	remote, err := candidate.Saver.Archive(ctx, string(r.Current.StateDir), r.Identify)
	if err != nil {
		return nil, err
	}
	for _, f := range backend.Diagnose(ctx, remote.Location) {
		if f.Status == finding.Fail {
			return nil, fmt.Errorf("the job could not be uploaded: %s", humanize.Join(": ", f.Message, f.Remedy))
		}
	}
	stored, err := storedOrigin(ctx, remote, r.Name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", remote.Location, err)
	}
	return stored, nil
}

// try finds out what would fail. The program of a job that is adopted may come with its restore.
func (r *Request) try(ctx context.Context, candidate *job.Job, isAdopted bool) error {
	user, err := spawn.LookupUser(candidate.User())
	if err != nil {
		return Refusal{err}
	}
	if candidate.Freeze {
		if err := job.Probe(ctx, user.Credential()); err != nil {
			return fmt.Errorf("--freeze does not work here: %w; %s", err, job.CriuRemedy)
		}
	}
	spec, err := candidate.Spec(string(r.Current.StateDir), r.Identify(), 0)
	if err != nil && !isAdopted {
		return Refusal{err}
	} else if err == nil && candidate.Freeze {
		for _, warning := range candidate.Warnings(spec) {
			r.say("Warning: %s.", warning)
		}
	}
	return nil
}

func (r *Request) say(format string, args ...any) {
	fmt.Fprintln(r.Out, humanize.Line(fmt.Sprintf(format, args...)))
}
