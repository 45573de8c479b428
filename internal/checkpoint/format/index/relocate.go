package index

import (
	"context"
	"encoding/json"
	"io"

	"spot-agent/internal/checkpoint/format"
)

// Relocate returns a version 2 index anew, under another ID, with each block where move puts it.
// The entries are copied as text, so it holds only the table in memory.
func Relocate(ctx context.Context, data []byte, id string, move func(from Pack, b Block) (to Pack, offset int64)) ([]byte, error) {
	r, err := Open(ctx, data)
	if err != nil {
		return nil, err
	}
	table, err := r.Table()
	if err != nil {
		return nil, err
	}
	var packs []Pack
	places := map[string]int32{}
	for i := range table.Blocks {
		b := &table.Blocks[i]
		to, offset := move(table.Packs[b.Pack], *b)
		place, found := places[to.Name]
		if !found {
			to.Used = 0
			place, packs = int32(len(packs)), append(packs, to)
			places[to.Name] = place
		}
		b.Pack, b.Offset = place, offset
		packs[place].Used += b.Size
	}
	r.ID, r.Lines.Packs = id, len(packs)
	return compress(func(text io.Writer, lines *json.Encoder) error {
		if err := encodeTable(lines, &r.Header, packs, func(i int) Block { return table.Blocks[i] }); err != nil {
			return err
		}
		for r.lines.Scan() && ctx.Err() == nil {
			if _, err := text.Write(append(r.lines.Bytes(), '\n')); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return format.Damaged(r.lines.Err())
	})
}
