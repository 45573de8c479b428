package index

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/store"
)

func (h *Header) check() error {
	for _, names := range []map[uint32]string{h.Users, h.Groups} {
		if len(names) > maxOwners {
			return fmt.Errorf("more than %d users or groups", maxOwners)
		}
		for _, name := range names {
			if len(name) > maxLabel {
				return fmt.Errorf("the name %.40q has more than %d bytes", name, maxLabel)
			}
		}
	}
	switch lines := h.Lines; {
	case len(h.ID) > maxLabel || len(h.Writer)+len(h.Instance)+len(h.Reason) > maxLabel || len(h.Source) > MaxPath:
		return fmt.Errorf("labels of more than %d bytes, or a source of more than %d", maxLabel, MaxPath)
	case len(h.SavedWith) > MaxSavedWith || slices.ContainsFunc(h.SavedWith, func(name string) bool { return len(name) > MaxPath }):
		return fmt.Errorf("more than %d files of a save in place, or a name of more than %d bytes", MaxSavedWith, MaxPath)
	case !format.IsStorable(h.Created) || h.Files < 0 || h.Bytes < 0:
		return errors.New("an impossible time or total")
	case h.Version == 1:
	case lines.Entries < 1 || lines.Entries > MaxEntries:
		return fmt.Errorf("%d entries, where 1 to %d fit", lines.Entries, MaxEntries)
	case lines.Blocks < 0 || lines.Blocks > MaxBlocks:
		return fmt.Errorf("%d blocks, where up to %d fit", lines.Blocks, MaxBlocks)
	case lines.Packs < 0 || lines.Packs > lines.Blocks:
		return fmt.Errorf("%d packs for %d blocks", lines.Packs, lines.Blocks)
	case !chunk.IsAverage(h.BlockSize):
		return fmt.Errorf("%d is no block size", h.BlockSize)
	}
	return nil
}

func (h *Header) checkTotals(entries, files int, size int64) error {
	if files == 0 {
		return errors.New("it lists no file")
	}
	if files != h.Files || size != h.Bytes || h.Version > 1 && entries != h.Lines.Entries {
		return fmt.Errorf("it lists %d entries, with %d files of %d bytes, which is not what its header says", entries, files, size)
	}
	return nil
}

// budget counts what the entries would hold in memory.
type budget struct{ names, refs int }

func (b *budget) add(e *Entry) error {
	if b.names += len(e.Path) + len(e.Target) + len(e.ACL); b.names > maxNames {
		return fmt.Errorf("more than %d MiB of names", maxNames>>20)
	}
	return b.addRefs(len(e.Blocks))
}

func (b *budget) addRefs(count int) error {
	if b.refs += count; b.refs > maxRefs {
		return fmt.Errorf("the files have more than %d blocks and holes", maxRefs)
	}
	return nil
}

func (p *Pack) check() error {
	switch {
	case format.UploadOf(p.Name) == "" || !format.IsRelative(p.Name) || !store.IsName(p.Name):
		return fmt.Errorf("%.200q is not one of the agent's objects", p.Name)
	case p.Size < 0 || p.Size > MaxFileSize || p.Used < 0 || p.Used > MaxFileSize:
		return fmt.Errorf("%.200q has an impossible size", p.Name)
	}
	return nil
}

func checkPacks(packs []Pack) error {
	for i := range packs {
		if err := packs[i].check(); err != nil {
			return err
		}
	}
	return nil
}

func (b *Block) check(packs []Pack) error {
	switch {
	case b.Pack < 0 || int(b.Pack) >= len(packs):
		return errors.New("no such pack")
	case b.Size < 1 || b.Size > maxBlockSize || b.Offset < 0 || b.Offset > packs[b.Pack].Size-b.Size:
		return errors.New("it does not fit its pack")
	}
	return nil
}

// check looks at an entry by itself.
func (e *Entry) check(table *Table) error {
	switch {
	case e.Path != RootPath && (!format.IsRelative(e.Path) || len(e.Path) > MaxPath):
		return errors.New("not a path inside the checkpoint")
	case len(e.Target) > MaxPath || strings.ContainsRune(e.Target, 0):
		return errors.New("impossible target")
	case e.Size < 0 || e.Size > MaxFileSize:
		return errors.New("impossible size")
	}
	if _, err := acl.Parse(e.ACL); err != nil {
		return err
	}
	isBare := e.Size == 0 && len(e.Blocks) == 0
	switch {
	case e.Kind == Folder && isBare && e.Target == "", e.Kind == Symlink && isBare && e.Target != "", e.IsHardLink() && len(e.Blocks) == 0:
		return nil
	case e.Kind != File || e.Target != "":
		return fmt.Errorf("not a valid %.20q", e.Kind)
	}
	left := e.Size
	for _, ref := range e.Blocks {
		if ref < -MaxFileSize || ref >= Ref(len(table.Blocks)) {
			return fmt.Errorf("no block %d", ref)
		}
		if left -= table.SizeOf(ref); left < 0 {
			break
		}
	}
	if left != 0 {
		return errors.New("its blocks do not add up to its size")
	}
	return nil
}

// checkPlace looks at how an entry stands to those before it.
func (e *Entry) checkPlace(before []Entry, places map[string]int32) error {
	find := func(name string) *Entry {
		if i, found := places[name]; found {
			return &before[i]
		}
		return &Entry{}
	}
	switch first := len(before) == 0; {
	case first && (e.Path != RootPath || e.Kind == Symlink):
		return errors.New("the first entry must be the root file or folder")
	case find(e.Path).Kind != "":
		return errors.New("listed twice")
	case !first && before[0].Kind == File && (e.Kind != File || !slices.Contains(Companions, e.Path)):
		return errors.New("only its companions may follow a root that is a file")
	case !first && before[0].Kind != File && find(path.Dir(e.Path)).Kind != Folder:
		return errors.New("its parent is not a folder of the checkpoint")
	case !e.IsHardLink():
		return nil
	}
	if target := find(e.Target); target.Kind != File || target.IsHardLink() || target.Size != e.Size {
		return errors.New("a hard link to no earlier file")
	}
	return nil
}
