package spawn

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// neverInherited has systemd's words to the agent, and what a turn may leave unset.
var neverInherited = []string{
	"NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC",
	"JOURNAL_STREAM", "INVOCATION_ID", "SYSTEMD_EXEC_PID", "FDSTORE", "MAINPID",
	"SPOT_INSTANCE", "SPOT_ZONE", "SPOT_REHEARSAL", "SPOT_STEP", "SPOT_UNITS", "SPOT_RESTARTS", "SPOT_RESTORED", "SPOT_JOB_STATUS",
}

func inherited() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(neverInherited, name)
	})
}

// Environment gives another user only what a systemd unit would get, since the
// agent's own variables may hold credentials.
func (c Command) Environment() []string {
	if c.User == nil {
		return slices.Concat(inherited(), c.Env)
	}
	clean := []string{"PATH=" + c.path()}
	for _, variable := range inherited() {
		if name, _, _ := strings.Cut(variable, "="); name == "LANG" || name == "LANGUAGE" || name == "TZ" || strings.HasPrefix(name, "LC_") {
			clean = append(clean, variable)
		}
	}
	return slices.Concat(clean, c.User.variables(), c.Env)
}

// path is the command's own PATH, or else the agent's.
func (c Command) path() string {
	for _, variable := range slices.Backward(c.Env) {
		if own, ok := strings.CutPrefix(variable, "PATH="); ok {
			return own
		}
	}
	return cmp.Or(os.Getenv("PATH"), defaultPath)
}
