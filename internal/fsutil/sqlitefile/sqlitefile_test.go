package sqlitefile

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

func reading(content []byte) ReadAt {
	return func(into []byte, offset int64) bool {
		_, err := bytes.NewReader(content).ReadAt(into, offset)
		return err == nil
	}
}

func TestAJournalCountsOnlyBesideItsDatabase(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "db"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"db-wal": true, "db-journal": true, "db-mj0123ABCDE": true, "other-wal": false, "db-wall": false} {
		if got := Is(filepath.Join(folder, name), reading(nil)); got != want {
			t.Errorf("%s: %t", name, got)
		}
	}
}

func TestACopyThatBrokeOffLacksPages(t *testing.T) {
	for field, pageSize := range map[uint16]int64{4096: 4096, 1: 65536} {
		start := binary.BigEndian.AppendUint16([]byte(magic), field)
		start = binary.BigEndian.AppendUint32(append(start, make([]byte, 10)...), 3)
		if read := reading(start); !Is("db", read) || LacksPages(3*pageSize, read) || !LacksPages(3*pageSize-1, read) {
			t.Errorf("three pages of %d bytes are misjudged", pageSize)
		}
	}
}
