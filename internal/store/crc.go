package store

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"
)

// CRC is a CRC32C checksum. Its text form is four big-endian bytes in base64.
type CRC uint32

// The table is built on first use, since an idle agent never needs it.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// Update returns the checksum of the bytes so far followed by p.
func (c CRC) Update(p []byte) CRC { return CRC(crc32.Update(uint32(c), castagnoli(), p)) }

// Write adds p to the checksum.
func (c *CRC) Write(p []byte) (int, error) {
	*c = c.Update(p)
	return len(p), nil
}

// Append returns the checksum of the bytes so far followed by size bytes whose
// own checksum is next. It shifts c by x^(8·size) modulo the polynomial.
func (c CRC) Append(next CRC, size int64) CRC {
	shifted := uint32(c)
	for power := uint32(1) << (31 - 8); size > 0; size >>= 1 { // x^8, bit-reflected
		if size&1 == 1 {
			shifted = multiply(shifted, power)
		}
		power = multiply(power, power)
	}
	return CRC(shifted) ^ next
}

// multiply multiplies two bit-reflected polynomials modulo Castagnoli's.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		if a>>31 == 1 {
			product ^= b
		}
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}

func (c CRC) String() string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, uint32(c)))
}

// MarshalText implements encoding.TextMarshaler.
func (c CRC) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CRC) UnmarshalText(text []byte) error {
	raw, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != 4 {
		return fmt.Errorf("%q is not a CRC32C", text)
	}
	*c = CRC(binary.BigEndian.Uint32(raw))
	return nil
}
