package index

import (
	"bytes"
	"encoding/hex"
	"math"
	"strconv"
	"time"
	"unicode/utf8"
)

// appendLine gives the same text as package json, which is slow for millions of blocks.
func (b *Block) appendLine(line []byte) []byte {
	line = hex.AppendEncode(append(line, `{"sha256":"`...), b.Hash[:])
	line = strconv.AppendInt(append(line, `","pack":`...), int64(b.Pack), 10)
	line = strconv.AppendInt(append(line, `,"offset":`...), b.Offset, 10)
	line = strconv.AppendInt(append(line, `,"size":`...), b.Size, 10)
	return append(line, "}\n"...)
}

// parse reads what appendLine wrote. For any other line it reports false, and leaves b alone.
func (b *Block) parse(line []byte) bool {
	var read Block
	const hashSize = 2 * len(read.Hash)
	rest, ok := bytes.CutPrefix(line, []byte(`{"sha256":"`))
	if !ok || len(rest) < hashSize {
		return false
	}
	_, err := hex.Decode(read.Hash[:], rest[:hashSize])
	pack, rest := cutNumber(rest[hashSize:], `","pack":`)
	read.Offset, rest = cutNumber(rest, `,"offset":`)
	read.Size, rest = cutNumber(rest, `,"size":`)
	if err != nil || pack > math.MaxInt32 || string(rest) != "}" {
		return false
	}
	read.Pack = int32(pack)
	*b = read
	return true
}

// parse reads the line of a small file with a plain name, which is most of a large index. For any
// other line it reports false, and leaves s alone.
func (s *storedEntry) parse(line []byte) bool {
	name, rest := cutText(line, `{"path":"`)
	mode, rest := cutNumber(rest, `,"type":"file","mode":`)
	uid, rest := cutNumber(rest, `,"uid":`)
	gid, rest := cutNumber(rest, `,"gid":`)
	modified, rest := cutText(rest, `,"mtime":"`)
	size, rest := cutNumber(rest, `,"size":`)
	ref, rest := cutNumber(rest, `,"blocks":[`)
	var at time.Time
	if string(rest) != "]}" || max(mode, uid, gid) > math.MaxUint32 || at.UnmarshalText(modified) != nil {
		return false
	}
	s.Entry = Entry{Path: string(name), Kind: File, Mode: uint32(mode), UID: uint32(uid), GID: uint32(gid), Modified: at, Size: size, Blocks: []Ref{Ref(ref)}}
	return true
}

// cutText is cutNumber for a string that has no escapes.
func cutText(text []byte, key string) (value, rest []byte) {
	rest, found := bytes.CutPrefix(text, []byte(key))
	value, rest, isClosed := bytes.Cut(rest, []byte{'"'})
	if !found || !isClosed || bytes.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == '\\' || r == utf8.RuneError }) {
		return nil, nil
	}
	return value, rest
}

// cutNumber reads a number that follows key. If there is none, nothing is left of the text.
func cutNumber(text []byte, key string) (number int64, rest []byte) {
	const maxDigits = 18 // so that it cannot overflow
	rest, found := bytes.CutPrefix(text, []byte(key))
	digits := 0
	for ; digits < min(len(rest), maxDigits) && '0' <= rest[digits] && rest[digits] <= '9'; digits++ {
		number = 10*number + int64(rest[digits]-'0')
	}
	if !found || digits == 0 || digits > 1 && rest[0] == '0' {
		return 0, nil
	}
	return number, rest[digits:]
}
