package pause

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

const sysOpen, sysVfork = unix.SYS_OPEN, unix.SYS_VFORK

var olderHarmlessCalls = []int{unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_READLINK, unix.SYS_GETDENTS}

// restart keeps a stop from failing a call such as epoll_wait with EINTR. The call
// starts again with its whole timeout, so a sleep may end late and never ends early.
type restart struct{}

func (restart) prepare(*thread) {}

// atStop swaps EINTR for the kernel's own ERESTARTNOHAND. The kernel then makes the call
// again, unless a signal's handler runs first: that gives the EINTR which the job is owed.
func (restart) atStop(t *thread) {
	const restartUnlessHandled, codeSegment32, close32 = 514, 0x23, 6
	var layout unix.PtraceRegs
	peek := func(offset uintptr) int64 {
		var word [8]byte
		_, _ = unix.PtracePeekUser(t.id, offset, word[:])
		return int64(binary.NativeEndian.Uint64(word[:]))
	}
	if peek(unsafe.Offsetof(layout.Rax)) != -int64(unix.EINTR) {
		return
	}
	closeCall := int64(unix.SYS_CLOSE) // it has closed the file all the same
	if peek(unsafe.Offsetof(layout.Cs)) == codeSegment32 {
		closeCall = close32
	}
	if number := peek(unsafe.Offsetof(layout.Orig_rax)); number >= 0 && number != closeCall {
		result := int64(-restartUnlessHandled)
		_, _ = unix.PtracePokeUser(t.id, unsafe.Offsetof(layout.Rax), binary.NativeEndian.AppendUint64(nil, uint64(result)))
	}
}

func (restart) beforeRelease(*thread) {}
