package async

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
)

// Guard turns a panic into an error that says where it was raised. Without it, a panic in
// any goroutine would end the agent, which a notice must still find alive.
func Guard(call func() error) error { return GuardIn("", call) }

// GuardIn is Guard whose error also names a method, unless that is "".
func GuardIn(method string, call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: %v (%s)", strings.TrimSuffix("panic in "+method, " in "), cause, panicSite())
		}
	}()
	return call()
}

func panicSite() string {
	// The first frames are this function and the deferred one.
	for skip := 2; ; skip++ {
		pc, file, line, found := runtime.Caller(skip)
		if name := runtime.FuncForPC(pc).Name(); !found || !strings.HasPrefix(name, "runtime.") && !strings.HasPrefix(name, "internal/runtime/") {
			return fmt.Sprintf("%s:%d", filepath.Base(file), line)
		}
	}
}
