package index

import (
	"errors"

	"spot-agent/internal/store"
)

const (
	xxh64Size = 8
	// partWeight is what a part takes as a block of a table that grows. Its line does not show that.
	partWeight = 256
)

// objectV1 is where version 1 keeps a file: in an object of its own.
type objectV1 struct {
	Object string    `json:"object,omitempty"`
	CRC    store.CRC `json:"crc32c,omitempty"`
	// Hashes holds the XXH64 of each PartSize bytes.
	Hashes   []byte `json:"xxh64,omitempty"`
	PartSize int64  `json:"part_size,omitempty"`
}

// parts is the most blocks that upgrade makes.
func (o *objectV1) parts() int64 { return int64(len(o.Hashes) / xxh64Size) }

// upgrade makes the file's object a pack, and each of its parts a block.
func (s *storedEntry) upgrade() (*Table, error) {
	own := &Table{XXH64: true}
	if s.Blocks, s.ACL = nil, ""; s.Kind != File {
		return own, nil
	}
	pack := Pack{Name: s.Object, Size: s.Size, CRC: s.CRC, Used: s.Size}
	if err := pack.check(); err != nil {
		return nil, err
	}
	s.Target, own.Packs = "", []Pack{pack}
	partSize := s.PartSize
	if partSize <= 0 {
		partSize = s.Size
	}
	for hashes, offset := s.Hashes, int64(0); offset < s.Size; hashes = hashes[xxh64Size:] {
		if len(hashes) < xxh64Size {
			return nil, errors.New("a part has no hash")
		}
		block := Block{Offset: offset, Size: min(partSize, s.Size-offset)}
		copy(block.Hash[:xxh64Size], hashes)
		s.Blocks, own.Blocks = append(s.Blocks, Ref(len(own.Blocks))), append(own.Blocks, block)
		offset += block.Size
	}
	return own, nil
}
