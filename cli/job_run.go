package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/job"
	"spot-agent/internal/oneliner"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/logging"
)

func newJobRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND...",
		Short: "Protect a command with one line",
		Long: `Makes a job of the command, and starts it in the current folder with the user and the variables of
your shell. It writes conf.d/NAME.yaml, reloads the agent, and starts the unit spot-job@NAME. With no
systemd, it goes on as "job exec".

The same line again carries the job on: here, or in the startup script of a VM that replaces this one.

With --freeze, a notice dumps the job's processes, and they are thawed later. With --watch, the job saves
by itself, or when it gets --signal. With neither, it gets SIGTERM, and must skip finished work when it
is started again.

The exit status is 1 if the job does not start, or has already failed.`,
		Example: `  sudo spot-agent job run sim --freeze --upload gs://my-bucket/sim -- python3 sim.py
  sudo spot-agent job run train --watch 'out/checkpoint-*/done' --upload gs://my-bucket/train -- python3 train.py
  sudo spot-agent job run build -- make -j8`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give a name, then --, then the command")
			}
			return nil
		},
	}
	configFile, flags, r := addConfigFlag(cmd), cmd.Flags(), &oneliner.Request{}
	flags.BoolVar(&r.Freeze, "freeze", false, "save the job's processes with criu, so that it needs no checkpoint code")
	flags.StringVar(&r.Upload, "upload", "", "also keep the job at this `URL`, for the next VM: gs://BUCKET/PREFIX or file:///FOLDER")
	flags.StringVar(&r.User, "user", "", "run it as this `USER` (default: you, from before sudo)")
	flags.StringVar(&r.Path, "path", "", "save this `FOLDER` (default: the current one)")
	flags.StringArrayVar(&r.Exclude, "exclude", nil, "leave out what matches this `GLOB`, as in .gitignore; repeatable")
	flags.StringVar(&r.Watch, "watch", "", "the file that each of the job's own saves ends with, as a `GLOB`")
	flags.StringVar(&r.Signal, "signal", "", "with --watch, ask for a save with this `SIGNAL`")
	flags.StringVar(&r.Every, "every", "", "also save after each `DURATION` (default: 10m with --upload)")
	flags.IntVar(&r.Retries, "retries", 0, "start it again after up to `N` failures")
	flags.StringVar(&r.OnExit, "on-exit", "", "run this shell `COMMAND` once the result is saved")
	flags.StringSliceVar(&r.UploadEnv, "upload-env", nil, "store the variables with these `NAMES`, separated by commas, for the next VM")
	flags.StringSliceVar(&r.SecretEnv, "secret-env", nil, "keep the variables with these `NAMES` out of the store; the next VM must export them")
	flags.BoolVar(&r.Again, "again", false, "run the command anew in its folder, even if it has finished, and give up any frozen image")
	runWithLog(cmd, logrus.InfoLevel, func(args []string, log *logging.Logger) (err error) {
		if r.Name, r.Run, r.Out = args[0], args[1:], cmd.OutOrStdout(); r.Signal != "" && r.Watch == "" {
			return usageError{errors.New("--signal needs --watch, the file that shows when the job has saved")}
		}
		if r.Current, err = loadForJobRun(configFile); err != nil {
			return err
		}
		if r.Shell, err = oneliner.ThisShell(); err != nil {
			return err
		}
		r.Metadata = configFile.attributes()
		r.Identify = sync.OnceValue(func() event.Instance { return control.Identify(cmd.Context(), string(r.Current.RuntimeDir)) })
		cfg, err := r.Install(cmd.Context())
		if _, isRefused := errors.AsType[oneliner.Refusal](err); isRefused {
			return usageError{err}
		} else if err != nil {
			return err
		}
		j, err := cfg.Jobs.Find(r.Name)
		if err != nil {
			return err
		}
		oneliner.Explain(cmd.Context(), r.Out, j)
		hasUnits := manager.Present()
		if !hasUnits {
			fmt.Fprintln(r.Out, "There is no systemd, so the job runs in the foreground.")
		} else if err := manager.Do(cmd.Context(), func(m *manager.Manager) error { return m.Start(cmd.Context(), manager.Agent) }); err != nil {
			return err
		}
		err = startJob(cmd, cfg, j, job.Orders{Again: r.Again}, func(orders job.Orders) error { return execJob(cmd, log, cfg, j, orders) })
		// A script must not go on as if a job that has failed had been started.
		return cmp.Or(err, fellShortIf(j.Status(cmd.Context(), string(cfg.StateDir), r.Identify()).Phase == job.Failed))
	})
	return cmd
}

// loadForJobRun makes an empty config where there is none, as in a container with only the binary.
func loadForJobRun(f *configFlag) (*config.Config, error) {
	if f.path == config.DefaultPath && os.Geteuid() != 0 {
		return nil, usageError{errors.New("it writes to " + filepath.Dir(f.path) + ": use sudo")}
	}
	if _, err := os.Lstat(f.path); f.path == config.DefaultPath && errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(f.path), 0o755), os.WriteFile(f.path, []byte("handlers: []\n"), 0o644)); err != nil {
			return nil, err
		}
	}
	return f.load()
}
