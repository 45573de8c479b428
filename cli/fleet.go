package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/fleet/load"
	"spot-agent/internal/fleet/render"
	"spot-agent/internal/fleet/summary"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
)

// fleetRetryTimeout is short because a person is waiting.
const fleetRetryTimeout = 15 * time.Second

type fleetCommand struct {
	*cobra.Command
	since, page string
	current     []string
	asJSON      bool
}

func newFleetCommand() *cobra.Command {
	c := &fleetCommand{Command: &cobra.Command{
		Use:   "fleet URL",
		Short: "Sum up the reports that many VMs have sent",
		Long: `Reads what the VMs with "report_to: URL" have stored there, and shows how many were
preempted, which lost work and why, how close handlers come to their deadlines, how much
work was at risk, which jobs have finished, and which VMs run a broken or outdated config.

It runs on any machine, with no config and no root, and only lists and reads. A damaged
report is named and skipped.

The exit status is 0 if the store was read, whatever it says. It is 1 if the store cannot be
read or holds no report and no note, or if the page of --html cannot be written.`,
		Example: `  spot-agent fleet gs://my-bucket/fleet --since 24h
  spot-agent fleet gs://my-bucket/fleet --since 7d --html fleet.html
  spot-agent fleet file:///mnt/nfs/fleet --json | jq '.work.lost'`,
		Args: cobra.ExactArgs(1),
	}}
	flags := c.Flags()
	flags.StringVar(&c.since, "since", "", "read only from this `AGE` or time on: 90m, 24h, 7d, 2w, 2026-03-01 or RFC 3339")
	flags.BoolVar(&c.asJSON, "json", false, "print everything, as one JSON object")
	flags.StringVar(&c.page, "html", "", "also write one self-contained page with plots to `FILE`")
	flags.StringArrayVar(&c.current, "current", nil, "count every config as outdated but the one with this `HASH`; repeatable")
	completeWith(c.Command, "since", "1h", "24h", "7d", "30d")
	_ = c.MarkFlagFilename("html", "html")
	c.RunE = func(_ *cobra.Command, args []string) error { return c.run(args[0]) }
	return c.Command
}

func (c *fleetCommand) checkFlags() (window load.Window, err error) {
	window.Now = time.Now().UTC()
	if c.Flags().Changed("since") {
		if window.Since, err = load.ParseSince(c.since, window.Now); err != nil {
			return window, fmt.Errorf("--since: %w", err)
		}
	}
	if slices.ContainsFunc(c.current, func(hash string) bool { return hash == "" || strings.Trim(hash, "0123456789abcdef") != "" }) {
		return window, errors.New("--current needs a config's hash, as `spot-agent check` prints it")
	}
	if c.Flags().Changed("html") {
		// The page takes the place of what has its name, which must not happen to /dev/stdout.
		if info, err := os.Lstat(c.page); c.page == "" || c.page == "-" || err == nil && !info.Mode().IsRegular() {
			return window, fmt.Errorf("--html: %q is not the name of a regular file", c.page)
		}
	}
	return window, nil
}

func (c *fleetCommand) run(url string) error {
	at, err := checkpoint.ParseURL(url)
	if err != nil {
		return usageError{fmt.Errorf("%q: %w", url, err)}
	}
	window, err := c.checkFlags()
	if err != nil {
		return usageError{err}
	}
	fleet, err := c.read(at, window)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w%s", at, err, fleetRemedy(at, err))
	}
	result := summary.Of(fleet, summary.Options{Store: at.String(), Current: c.current})
	if c.page != "" {
		if err := renameio.WriteFile(c.page, render.Page(result), 0o666, renameio.WithTempDir(filepath.Dir(c.page))); err != nil {
			return fmt.Errorf("cannot write %s: %w", c.page, err)
		}
	}
	if c.asJSON {
		return printJSON(c.OutOrStdout(), result)
	}
	return render.Text(c.OutOrStdout(), result)
}

func (c *fleetCommand) read(at store.Location, window load.Window) (*load.Fleet, error) {
	from, err := backend.Open(at, store.Options{RetryTimeout: fleetRetryTimeout})
	if err != nil {
		return nil, err
	}
	return load.Read(c.Context(), from, window)
}

func fleetRemedy(at store.Location, err error) string {
	switch {
	case errors.Is(err, load.ErrNoFleet), errors.Is(err, store.ErrNotFound):
		return "\nGive the URL that the VMs have as `report_to`."
	case errors.Is(err, load.ErrTooMuch):
		return "\nChoose a shorter window with --since."
	case at.Bucket == "", errors.Is(err, store.ErrPlaceholder), errors.Is(err, context.Canceled):
		return ""
	}
	return "\nReading needs roles/storage.objectViewer. Outside Google Cloud, first run `gcloud auth application-default login`."
}
