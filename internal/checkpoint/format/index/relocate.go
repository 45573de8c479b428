package index

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Relocate returns a version 2 index anew, under another ID, with each block where move puts it.
// The entries are copied as text, so it holds only the table in memory.
func Relocate(ctx context.Context, data []byte, id string, move func(from Pack, b Block) (to Pack, offset int64)) ([]byte, error) {
	r, err := Open(ctx, data)
	if err != nil {
		return nil, err
	}
	if r.Version == 1 {
		return nil, errors.New("the blocks of version 1 cannot move")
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
	for i := range table.Blocks {
		if err := table.Blocks[i].check(packs); err != nil {
			return nil, fmt.Errorf("block %d: %w", i, err)
		}
	}
	if err := checkPacks(packs); err != nil {
		return nil, err
	}
	return compress(func(text io.Writer, lines *json.Encoder) error {
		if err := encodeTable(text, lines, &r.Header, packs, func(i int) Block { return table.Blocks[i] }); err != nil {
			return err
		}
		for ctx.Err() == nil {
			line, err := r.text.next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if _, err := text.Write(append(line, '\n')); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
}
