package restore

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/ui/humanize"
)

// Listing is what the bucket keeps for one handler, newest first. It is what
// `restore --list --json` prints.
type Listing struct {
	Handler     string               `json:"handler"`
	From        string               `json:"from"`
	Checkpoints []archive.Checkpoint `json:"checkpoints"`
}

// List changes nothing.
func List(ctx context.Context, host Host, saver *checkpoint.Saver) (Listing, error) {
	store, err := host.open(ctx, saver)
	if err != nil {
		return Listing{}, err
	}
	kept, err := store.Checkpoints(ctx)
	if err != nil {
		return Listing{}, fmt.Errorf("%s: %w", store.Location, err)
	}
	return Listing{saver.Name(), store.Location.String(), append([]archive.Checkpoint{}, kept...)}, nil
}

// Print writes a table.
func (l Listing) Print(out io.Writer) {
	fmt.Fprintf(out, "%s: %s in %s\n", l.Handler, humanize.Count(len(l.Checkpoints), "checkpoint"), humanize.Line(l.From))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	latest := "latest"
	for _, c := range l.Checkpoints {
		note := "set aside"
		if !c.Aside {
			note, latest = latest, ""
		}
		fmt.Fprintf(table, "  %s\t%s old\t%s\t%s\t%s\t%s\t%s\n", c.ID, humanize.Duration(time.Since(c.Created)),
			humanize.Count(c.Files, "file"), humanize.Bytes(c.Bytes), humanize.Line(c.Reason), humanize.Line(c.Instance), note)
	}
	_ = table.Flush()
}
