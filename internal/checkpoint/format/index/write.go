package index

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"spot-agent/internal/checkpoint/format"
)

// storedEntry carries names that are not UTF-8, which JSON strings cannot hold.
type storedEntry struct {
	Entry
	RawPath   []byte `json:"path_base64,omitempty"`
	RawTarget []byte `json:"target_base64,omitempty"`
	objectV1
}

// Encode writes the entries, with only the blocks and packs that they use. It fills in the
// header's counts, and refuses what is past a limit. Check looks at the tree itself.
func (ix *Index) Encode() ([]byte, error) {
	if ix.XXH64 {
		return nil, errors.New("the hashes of version 1 cannot be written")
	}
	used := ix.usage()
	ix.Version = format.Version
	ix.Files, ix.Bytes = Measure(ix.Entries)
	ix.Lines.Packs, ix.Lines.Blocks, ix.Lines.Entries = len(used.packs), len(used.blocks), len(ix.Entries)
	if err := cmp.Or(ix.check(), ix.checkTotals(len(ix.Entries), ix.Files, ix.Bytes)); err != nil {
		return nil, err
	}
	return compress(func(text io.Writer, lines *json.Encoder) error {
		err := encodeTable(text, lines, &ix.Header, used.packs, func(i int) Block {
			block := ix.Blocks[used.blocks[i]]
			block.Pack = used.packPlaces[block.Pack] - 1
			return block
		})
		if err != nil {
			return err
		}
		return ix.encodeEntries(lines, used)
	})
}

// Check refuses the entries, blocks and packs that a Reader would.
func (ix *Index) Check() error {
	places := make(map[string]int32, len(ix.Entries))
	for i, e := range ix.Entries {
		if e.IsHardLink() {
			e.Blocks = nil
		}
		if err := cmp.Or(e.check(&ix.Table), e.checkPlace(ix.Entries[:i], places)); err != nil {
			return fmt.Errorf("entry %.200q: %w", e.Path, err)
		}
		places[e.Path] = int32(i)
	}
	used := ix.usage()
	for _, i := range used.blocks {
		if err := ix.Blocks[i].check(ix.Packs); err != nil {
			return fmt.Errorf("block %d: %w", i, err)
		}
	}
	return checkPacks(used.packs)
}

// usage numbers blocks and packs in the order of their first use.
type usage struct {
	packs  []Pack
	blocks []int32 // places in the Table
	// For each place in the Table, one more than its new place.
	packPlaces, blockPlaces []int32
}

func (ix *Index) usage() usage {
	u := usage{packPlaces: make([]int32, len(ix.Packs)), blockPlaces: make([]int32, len(ix.Blocks))}
	for i := range ix.Entries {
		if ix.Entries[i].IsHardLink() {
			continue
		}
		for _, ref := range ix.Entries[i].Blocks {
			if ref < 0 || u.blockPlaces[ref] != 0 {
				continue
			}
			u.blocks = append(u.blocks, int32(ref))
			u.blockPlaces[ref] = int32(len(u.blocks))
			block := &ix.Blocks[ref]
			if u.packPlaces[block.Pack] == 0 {
				pack := ix.Packs[block.Pack]
				pack.Used = 0
				u.packs = append(u.packs, pack)
				u.packPlaces[block.Pack] = int32(len(u.packs))
			}
			u.packs[u.packPlaces[block.Pack]-1].Used += block.Size
		}
	}
	return u
}

// UsedPacks lists the packs that the entries need.
func (ix *Index) UsedPacks() []Pack { return ix.usage().packs }

func encodeTable(text io.Writer, lines *json.Encoder, header *Header, packs []Pack, blockAt func(int) Block) error {
	err := lines.Encode(header)
	for i := 0; i < len(packs) && err == nil; i++ {
		err = lines.Encode(&packs[i])
	}
	var line []byte
	for i := 0; i < header.Lines.Blocks && err == nil; i++ {
		block := blockAt(i)
		line = block.appendLine(line[:0])
		_, err = text.Write(line)
	}
	return err
}

func (ix *Index) encodeEntries(lines *json.Encoder, used usage) error {
	var stored storedEntry
	var refs []Ref
	var spent budget
	for _, e := range ix.Entries {
		if e.Modified = format.Storable(e.Modified); e.IsHardLink() {
			e.Blocks = nil
		}
		stored, refs = storedEntry{Entry: e}, refs[:0]
		for _, ref := range e.Blocks {
			if ref >= 0 {
				ref = Ref(used.blockPlaces[ref] - 1)
			}
			refs = append(refs, ref)
		}
		stored.Blocks = refs
		if err := spent.add(&stored.Entry); err != nil {
			return err
		}
		if !utf8.ValidString(e.Path) {
			stored.Path, stored.RawPath = "", []byte(e.Path)
		}
		if !utf8.ValidString(e.Target) {
			stored.Target, stored.RawTarget = "", []byte(e.Target)
		}
		if err := lines.Encode(&stored); err != nil {
			return fmt.Errorf("%q: %w", e.Path, err)
		}
	}
	return nil
}
