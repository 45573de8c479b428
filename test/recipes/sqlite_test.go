//go:build recipes

package recipes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

const (
	database = "/srv/sqlite/bank.db"

	bankSchema = `CREATE TABLE transfers (n INTEGER PRIMARY KEY, account INTEGER, amount INTEGER);
		CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER, note TEXT);
		INSERT INTO accounts SELECT value, 0, printf('%.900c', '.') FROM generate_series(0, 1999);
		INSERT INTO transfers VALUES (0, 0, 0);`
	// transfer follows from the one before, changes pages all over the file, and is printed once it is committed.
	transfer = `BEGIN; INSERT INTO transfers SELECT n + 1, (account * 31 + n) % 2000, (amount * 48271 + 11) % 65537 FROM transfers ORDER BY n DESC LIMIT 1;` +
		` UPDATE accounts SET balance = balance + last.amount FROM (SELECT * FROM transfers ORDER BY n DESC LIMIT 1) AS last WHERE id = last.account;` +
		` COMMIT; SELECT max(n) FROM transfers;`
	booksBalance = `PRAGMA integrity_check; SELECT (SELECT sum(amount) FROM transfers) = (SELECT sum(balance) FROM accounts);`
)

func createBank(h *host, file, mode string) {
	harness.Must(h.t, os.MkdirAll(filepath.Dir(file), 0o755))
	h.run("sqlite3", file, "PRAGMA journal_mode = "+mode+";"+bankSchema)
}

// startTransfers commits as fast as SQLite can, without waiting for the disk.
func startTransfers(h *host, file string, count int) *harness.Process {
	return h.start("sh", "-c", fmt.Sprintf(`yes "$0" | head -n %d | stdbuf --output=L sqlite3 -bail -cmd 'PRAGMA synchronous = OFF' "$1"`, count), transfer, file)
}

// awaitTransfer returns the last transfer that the writer has committed, once that is past this one.
func awaitTransfer(t *testing.T, writer *harness.Process, past int) (last int) {
	harness.Eventually(t, "more transfers", func() bool {
		if printed := strings.Split(writer.Stdout.String(), "\n"); len(printed) > 1 {
			last = number(t, printed[len(printed)-2])
		}
		return last > past
	})
	return last
}

// restoredTransfers checks that the database is sound and has those up to committed, and counts them.
func restoredTransfers(h *host, committed int) int {
	h.t.Helper()
	if check := h.run("sqlite3", database, booksBalance); check != "ok\n1" {
		h.t.Fatalf("the restored database is not sound: %s", check)
	}
	restored := number(h.t, h.run("sqlite3", database, "SELECT max(n) FROM transfers"))
	if restored < committed {
		h.t.Fatalf("%d transfers were committed before the save, and %d came back", committed, restored)
	}
	return restored
}

func TestSQLiteUnderLoadFinishesOnAnotherVM(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"wal", "delete"} {
		for kind, path := range map[string]string{"folder": filepath.Dir(database), "file": database} {
			t.Run(mode+"-"+kind, func(t *testing.T) {
				onHost(t, "sqlite", func(h *host) {
					h.edit("path: /srv/sqlite", "path: "+path)
					sqliteRound(h, mode)
				})
			})
		}
	}
}

func sqliteRound(h *host, mode string) {
	h.restore("nothing_saved")
	createBank(h, database, mode)
	restored := 0
	for _, save := range []func(){
		func() { h.preempt("sqlite=ok") },
		func() { h.Run(0, "save") }, // as the timer does, before a failure with no notice
	} {
		writer := startTransfers(h, database, never)
		committed := awaitTransfer(h.t, writer, restored+500)
		save()
		awaitTransfer(h.t, writer, awaitTransfer(h.t, writer, 0)) // the writer is unharmed
		h.replaceVM(writer)
		restored = restoredTransfers(h, committed)
	}

	const unbroken = "/srv/unbroken/bank.db"
	createBank(h, unbroken, mode)
	mustSucceed(h.t, startTransfers(h, database, 500))
	mustSucceed(h.t, startTransfers(h, unbroken, restored+500))
	if got, want := h.run("sqlite3", database, ".sha3sum"), h.run("sqlite3", unbroken, ".sha3sum"); got != want {
		h.t.Errorf("the rows have the hash %s, and those of an unbroken run %s", got, want)
	}
	h.t.Logf("the last VM resumed after transfer %d", restored)
}
