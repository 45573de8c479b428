package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/ui/humanize"
)

// Listing is what a store keeps, newest first. It is what `restore --list --json` prints.
type Listing struct {
	Handler     string               `json:"handler,omitempty"`
	From        string               `json:"from"`
	Checkpoints []archive.Checkpoint `json:"checkpoints"`
}

// List changes nothing.
func List(ctx context.Context, source Source) (Listing, error) {
	store, err := source.open(ctx)
	if err != nil {
		return Listing{}, errors.New(labelled(source.Handler, err.Error()))
	}
	kept, err := store.Checkpoints(ctx)
	if err != nil {
		return Listing{}, errors.New(labelled(source.Handler, fmt.Sprintf("%s: %v", store.Location, err)))
	}
	if len(kept) == 0 && source.Handler == "" {
		return Listing{}, errors.New(humanize.Line(store.Location.String() + hasNoCheckpoint))
	}
	return Listing{source.Handler, store.Location.String(), append([]archive.Checkpoint{}, kept...)}, nil
}

// Print writes a table.
func (l Listing) Print(out io.Writer) {
	fmt.Fprintln(out, labelled(l.Handler, humanize.Count(len(l.Checkpoints), "checkpoint")+" in "+l.From))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(l.Checkpoints) > 0 {
		fmt.Fprintln(table, "  ID\tAGE\tLINE\tWRITER\tREASON\tFILES\tSIZE\tNEW\tSTATE")
	}
	state := "latest"
	for _, c := range l.Checkpoints {
		note, added := "set aside", humanize.Bytes(c.NewBytes)
		if !c.Aside {
			note, state = state, "earlier"
		}
		if c.MayMix {
			note += ", may mix two saves"
		}
		if !c.Expires.IsZero() {
			note += ", until " + c.Expires.Format(time.DateOnly)
		}
		if c.Writer == "" {
			added = "-" // version 1 did not count them
		}
		fmt.Fprintf(table, "  %s\t%s\t%d\t%s\t%s\t%d\t%s\t%s\t%s\n", c.ID, humanize.Duration(time.Since(c.Created)), c.Line,
			humanize.Line(cmp.Or(c.Instance, c.Writer, "-")), humanize.Line(c.Reason), c.Files, humanize.Bytes(c.Bytes), added, note)
	}
	_ = table.Flush()
}
