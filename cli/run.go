package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon"
	"spot-agent/internal/ui/humanize"
	"spot-agent/internal/ui/logging"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Watch for a notice, and run the handlers when it comes",
		Long: `The daemon. It watches the metadata server, runs the handlers when the VM is about
to go, and runs their resumes when the VM is back or was spared.

If the config is broken, it runs the last good one. A service that has none runs the files
that load, or else flushes every disk.

SIGHUP reloads the config. SIGTERM runs no handler, and lets running ones finish.`,
		Example: `  spot-agent run
  GCE_METADATA_HOST=127.0.0.1:8080 spot-agent run --config spot.yaml --once --json`,
		Args: cobra.NoArgs,
	}
	configFile := addConfigFlag(cmd)
	once := cmd.Flags().Bool("once", false, "exit when the first event's handlers have ended, and print their results")
	asJSON := cmd.Flags().Bool("json", false, "print each event's results as one JSON object")
	watch := cmd.Flags().Bool("watch-config", false, "also reload when the config's files change, as in a ConfigMap update")
	runWithLog(cmd, logrus.InfoLevel, func(_ []string, log *logging.Logger) error {
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		var watchErr error
		if *watch { // before the load, so that no change falls between the two
			watchErr = config.Watch(cmd.Context(), configFile.path, func() { async.Offer[os.Signal](reload, syscall.SIGHUP) })
		}
		cfg, err := configFile.loadOrFallBack()
		if err != nil {
			return err
		}
		if watchErr != nil {
			log.WithError(watchErr).Warn("a change of the config will need SIGHUP or a restart")
		}
		options := daemon.Options{Config: cfg, Log: log, Version: currentVersion(), Reload: reload}
		if !*once {
			if *asJSON {
				options.Results = humanize.SafeJSON(cmd.OutOrStdout())
			}
			return daemon.New(options).Run(cmd.Context())
		}
		report, err := daemon.New(options).RunOnce(cmd.Context())
		if report == nil {
			return err
		}
		log.Flush(flushTimeout)
		return printReport(cmd.OutOrStdout(), report, *asJSON)
	})
	return cmd
}
