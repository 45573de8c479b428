package store

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestCRCMatchesTheCheckValue(t *testing.T) {
	crc := CRC(0).Update([]byte("123456789"))
	if crc.String() != "4waSgw==" {
		t.Errorf("got %s", crc)
	}
	var parsed CRC
	if err := parsed.UnmarshalText([]byte("4waSgw==")); err != nil || parsed != crc {
		t.Errorf("parsed %s, %v", parsed, err)
	}
}

func TestCRCOfPartsAddsUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.SliceOf(rapid.Byte()).Draw(t, "a")
		b := bytes.Repeat(rapid.SliceOf(rapid.Byte()).Draw(t, "b"), rapid.IntRange(0, 5000).Draw(t, "times"))
		if got, want := CRC(0).Update(a).Append(CRC(0).Update(b), int64(len(b))), CRC(0).Update(a).Update(b); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
