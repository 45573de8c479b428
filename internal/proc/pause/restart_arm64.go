package pause

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// These calls do not exist here.
const sysOpen, sysVfork = -2, -3

var olderHarmlessCalls []int

// restart keeps a stop from failing a call such as epoll_wait with EINTR. The call
// starts again with its whole timeout, so a sleep may end late and never ends early.
//
// By the time of the stop, this kernel has decided against a restart, and the result has
// taken the place of the first argument. So the call is noted beforehand, and set up again
// here. One that began in the microseconds between the note and the interrupt gets its EINTR.
type restart struct {
	call    call
	noted   bool
	rewound bool
}

const instructionSize = 4

var interrupted = -int64(unix.EINTR)

func (r *restart) prepare(t *thread) {
	r.call, r.noted = t.sleepsIn()
	r.noted = r.noted && r.call.number != noCall && r.call.number != unix.SYS_CLOSE // that has closed the file all the same
}

func (r *restart) atStop(t *thread) {
	var regs unix.PtraceRegs
	if !r.noted || !t.stopped || unix.PtraceGetRegs(t.id, &regs) != nil {
		return
	}
	r.noted = false
	words := r.call.words
	isSameCall := regs.Regs[8] == uint64(r.call.number) && slices.Equal(regs.Regs[1:6], words[1:6]) && regs.Sp == words[6] && regs.Pc == words[7]
	if isSameCall && int64(regs.Regs[0]) == interrupted {
		regs.Regs[0], regs.Pc = words[0], regs.Pc-instructionSize
		r.rewound = unix.PtraceSetRegs(t.id, &regs) == nil
	}
}

// beforeRelease gives the EINTR back if a signal's handler is about to run: the job is owed it.
func (r *restart) beforeRelease(t *thread) {
	if !r.rewound {
		return
	}
	status := readStatus(t.process.PID, t.id)
	pending := signalSet(status["SigPnd"]) | signalSet(status["ShdPnd"])
	var regs unix.PtraceRegs
	if pending&signalSet(status["SigCgt"])&^signalSet(status["SigBlk"]) != 0 && unix.PtraceGetRegs(t.id, &regs) == nil {
		regs.Regs[0], regs.Pc = uint64(interrupted), regs.Pc+instructionSize
		_ = unix.PtraceSetRegs(t.id, &regs)
	}
}

func signalSet(hex string) uint64 {
	set, _ := strconv.ParseUint(hex, 16, 64)
	return set
}
