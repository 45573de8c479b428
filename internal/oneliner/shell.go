package oneliner

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/prometheus/procfs"
)

// Shell is where a person has typed the line.
type Shell struct {
	Dir   string
	Env   map[string]string
	Umask uint32
	// UID and GID are the person's, from before sudo.
	UID, GID uint32
}

var (
	// ofSession matches what is true only of this login, and what the agent sets itself.
	ofSession = regexp.MustCompile(`^(_|PWD|OLDPWD|SHLVL|TERM|COLORTERM|COLUMNS|LINES|LS_COLORS|PS[1-4]|PROMPT_COMMAND|MAIL|MOTD_SHOWN|DISPLAY|XAUTHORITY|` +
		`STY|WINDOW|TMUX|TMUX_PANE|GPG_TTY|(SSH|SUDO|XDG_SESSION|DBUS_SESSION|VSCODE|TERM_PROGRAM|SPOT|SYSTEMD|LISTEN|WATCHDOG|MEMORY_PRESSURE)_\w*|TERM_PROGRAM|XDG_RUNTIME_DIR|` +
		`INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET)$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// setBySudo has what sudo replaces, so that the shell's own is in sudo's environment.
	setBySudo = []string{"PATH", "HOME", "USER", "LOGNAME", "SHELL"}
)

// ThisShell looks behind sudo, which drops an active virtualenv along with most other variables.
func ThisShell() (shell Shell, err error) {
	if shell.Dir, err = syscall.Getwd(); err != nil {
		return shell, err
	}
	mask := syscall.Umask(0o022)
	syscall.Umask(mask)
	shell.Umask, shell.UID, shell.GID, shell.Env = uint32(mask), uint32(os.Getuid()), uint32(os.Getgid()), variables(os.Environ())
	behind := behindSudo()
	var uid, gid uint32
	var folder syscall.Stat_t
	_, notSudo := fmt.Sscan(os.Getenv("SUDO_UID")+" "+os.Getenv("SUDO_GID"), &uid, &gid)
	// In a shell that sudo has started, the person means to be root, unless the folder is their own.
	if notSudo == nil && (behind != nil || syscall.Stat(shell.Dir, &folder) == nil && folder.Uid == uid) {
		shell.UID, shell.GID = uid, gid
	}
	for name, value := range behind {
		// What was typed after sudo, as in `sudo SEED=4 …`, comes first.
		if _, isKept := shell.Env[name]; !isKept || slices.Contains(setBySudo, name) {
			shell.Env[name] = value
		}
	}
	return shell, nil
}

// behindSudo returns nil unless sudo has started this process.
func behindSudo() (env map[string]string) {
	for pid := os.Getppid(); ; {
		parent, err := procfs.NewProc(pid)
		if err != nil {
			return env
		}
		stat, err := parent.Stat()
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if err != nil || stat.Comm != "sudo" && stat.Comm != "sudo-rs" {
			return env
		}
		env, pid = variables(strings.Split(string(bytes.TrimRight(text, "\x00")), "\x00")), stat.PPID
	}
}

func variables(pairs []string) map[string]string {
	env := map[string]string{}
	for _, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); variableName.MatchString(name) && !ofSession.MatchString(name) && utf8.ValidString(value) {
			env[name] = value
		}
	}
	return env
}
