package cli

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"spot-agent/internal/systemd/manager"
)

func newJobLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Show what a job has printed on this VM",
		Long:    "Shows the journal of the job's unit: its output, and each start, thaw and end.",
		Example: "  sudo spot-agent job logs sim --follow",
	}
	argument := addJobArgument(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "go on showing new lines")
	lines := cmd.Flags().UintP("lines", "n", 0, "show only the last `N` lines")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		_, j, err := argument.find(args[0])
		if err != nil {
			return err
		}
		journalctl, err := exec.LookPath("journalctl")
		if err != nil || !manager.Local() {
			return fmt.Errorf("%w, so the job's output is that of `job exec`", manager.ErrNoSystemd)
		}
		call := []string{"journalctl", "--no-pager", "--no-hostname", "--unit", j.Unit()}
		if *follow {
			call = append(call, "--follow")
		}
		if cmd.Flags().Changed("lines") {
			call = append(call, fmt.Sprint("--lines=", *lines))
		}
		return syscall.Exec(journalctl, call, os.Environ())
	}
	return cmd
}
