package proc

import (
	"testing"

	"github.com/prometheus/procfs"
)

func TestAStatFileIsReadAsProcfsReadsIt(t *testing.T) {
	dir := t.TempDir()
	start(t, dir, `cp /bin/sleep 'a) S 1 (b'; echo $$ >pid; exec './a) S 1 (b' 1000`)
	pid := awaitPIDs(t, dir+"/pid", 1)[0]
	process, err := procfs.NewProc(pid)
	must(t, err)
	eventually(t, "both to agree on a sleeping process", func() bool {
		got, _ := readStat(pid)
		all, _ := process.Stat()
		return got.Comm == "a) S 1 (b" && got == procfs.ProcStat{
			PID: pid, Comm: all.Comm, State: "S", PPID: all.PPID, PGRP: all.PGRP, Session: all.Session, Flags: all.Flags,
			UTime: all.UTime, STime: all.STime, NumThreads: all.NumThreads, Starttime: all.Starttime,
		}
	})
}
