package cli

import (
	"context"

	"github.com/spf13/cobra"

	"spot-agent/internal/config"
	"spot-agent/internal/job"
	"spot-agent/internal/job/runner"
)

func newJobCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "job",
		Short: "Run a job that carries on after each preemption, on this VM or the next",
		Long: `A job is a command that the agent starts, saves at a notice, and starts again at the next boot or on
the next VM, until it has finished. With --freeze it needs no checkpoint code.`,
		Example: `  sudo spot-agent job run sim --freeze --upload gs://my-bucket/sim -- python3 sim.py
  sudo spot-agent job list
  sudo spot-agent job logs sim --follow`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newJobExecCommand(), newJobListCommand(), newJobLogsCommand(), newJobRemoveCommand(), newJobRunCommand(), newJobStartCommand(), newJobStopCommand(),
		hiddenCommand(runner.InitCommand, func(context.Context, []string) error { return runner.Init() }),
		hiddenCommand(runner.LaunchCommand, func(_ context.Context, args []string) error { return runner.Launch(args) }),
		hiddenCommand(job.ProbeCommand, func(ctx context.Context, _ []string) error { return job.RunProbe(ctx) }),
	)
	return cmd
}

// hiddenCommand is one that only the agent itself runs.
func hiddenCommand(name string, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) }}
}

// jobArgument is the NAME of a subcommand of `job`.
type jobArgument struct{ *configFlag }

func addJobArgument(cmd *cobra.Command) jobArgument {
	a := jobArgument{addConfigFlag(cmd)}
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = func(_ *cobra.Command, given []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if cfg, err := a.load(); err == nil && len(given) == 0 {
			for _, j := range cfg.Jobs {
				names = append(names, j.Name())
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	return a
}

// find goes by the plan that a daemon would run, so that one broken file strands no job.
func (a jobArgument) find(name string) (*config.Config, *job.Job, error) {
	cfg, err := a.loadOrFallBack()
	if err != nil {
		return nil, nil, err
	}
	j, err := cfg.Jobs.Find(name)
	switch {
	case err != nil && cfg.Fallback != nil:
		return nil, nil, cfg.Fallback.Problems
	case err != nil:
		return nil, nil, usageError{err}
	case cfg.Fallback != nil:
		a.warn("using " + cfg.Fallback.Plan.Describe())
	}
	return cfg, j, nil
}

func addOrderFlags(cmd *cobra.Command) *job.Orders {
	orders := &job.Orders{}
	cmd.Flags().BoolVar(&orders.Again, "again", false, "run the command anew in its folder, even if it has finished, and give up any frozen image")
	cmd.Flags().BoolVar(&orders.Retry, "retry", false, "go on from its last save or image, even if it has failed")
	cmd.Flags().BoolVar(&orders.Force, "force", false, "go on even if files have changed since the job was frozen, or its folder holds the work of another upload")
	return orders
}
