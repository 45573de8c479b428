//go:build vm

package vm

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing/fstest"
)

// This reads a store by its documented format, and with none of the agent's code.

type storedCheckpoint struct {
	ID    string
	Aside bool
	Index struct{ ID, SHA256 string }
}

// keptCheckpoints has the files of each by its ID. An empty store has none.
type keptCheckpoints struct {
	byID   map[string]fstest.MapFS
	latest fstest.MapFS
}

// hasPushedOut reports whether the store is full of checkpoints that are no older than this one.
func (k keptCheckpoints) hasPushedOut(id string) bool {
	const keep = 3
	began, _, _ := strings.Cut(id, "-")
	return len(slices.DeleteFunc(slices.Collect(maps.Keys(k.byID)), func(other string) bool { return other < began })) >= keep
}

// readStore fails unless every kept checkpoint is whole.
func readStore(store fs.FS) (kept keptCheckpoints, err error) {
	kept.byID = map[string]fstest.MapFS{}
	text, err := fs.ReadFile(store, "spot-agent-manifest.json")
	if errors.Is(err, fs.ErrNotExist) {
		return kept, nil
	}
	var manifest struct{ Checkpoints []storedCheckpoint }
	if err := errors.Join(err, json.Unmarshal(text, &manifest)); err != nil {
		return kept, fmt.Errorf("the manifest: %w", err)
	}
	for _, checkpoint := range slices.Backward(manifest.Checkpoints) {
		files, err := checkpoint.read(store)
		if err != nil {
			return kept, fmt.Errorf("checkpoint %s: %w", checkpoint.ID, err)
		}
		if kept.byID[checkpoint.ID] = files; !checkpoint.Aside {
			kept.latest = files
		}
	}
	return kept, nil
}

func (c storedCheckpoint) read(store fs.FS) (fstest.MapFS, error) {
	packed, err := fs.ReadFile(store, "indexes/"+c.Index.ID+".jsonl.gz")
	if err != nil {
		return nil, err
	} else if !hasHash(packed, c.Index.SHA256) {
		return nil, errors.New("its index is damaged")
	}
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	var header struct {
		Lines struct{ Packs, Blocks, Entries int }
	}
	lines := json.NewDecoder(text)
	if err := lines.Decode(&header); err != nil {
		return nil, err
	}
	packs, blocks, files := make([][]byte, header.Lines.Packs), make([][]byte, header.Lines.Blocks), fstest.MapFS{}
	for i := range packs {
		var pack struct{ Object string }
		if err := lines.Decode(&pack); err != nil {
			return nil, err
		} else if packs[i], err = fs.ReadFile(store, pack.Object); err != nil {
			return nil, err
		}
	}
	for i := range blocks {
		var block struct {
			SHA256             string
			Pack, Offset, Size int
		}
		if err := lines.Decode(&block); err != nil {
			return nil, err
		}
		pack := packs[block.Pack]
		if blocks[i] = pack[min(block.Offset, len(pack)):min(block.Offset+block.Size, len(pack))]; !hasHash(blocks[i], block.SHA256) {
			return nil, fmt.Errorf("its pack %d is damaged", block.Pack)
		}
	}
	for range header.Lines.Entries {
		var entry struct {
			Path, Type, Target string
			Blocks             []int
		}
		if err := lines.Decode(&entry); err != nil {
			return nil, err
		} else if entry.Type != "file" {
			continue
		}
		file := &fstest.MapFile{}
		for _, block := range entry.Blocks {
			if block < 0 {
				file.Data = append(file.Data, make([]byte, -block)...)
			} else {
				file.Data = append(file.Data, blocks[block]...)
			}
		}
		if files[entry.Path] = file; entry.Target != "" {
			files[entry.Path] = files[entry.Target]
		}
	}
	return files, nil
}

func hasHash(content []byte, want string) bool {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:]) == want
}
