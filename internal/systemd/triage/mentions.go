package triage

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"spot-agent/internal/systemd/manager"
)

// serversByClient names the daemons behind the usual command-line clients. A client
// that is its own daemon, such as nomad or consul, needs no entry.
var serversByClient = map[string][]string{
	"psql": {"postgres", "postmaster", "pgbouncer"}, "pg_*": {"postgres", "postmaster"},
	"mysql*": {"mysqld", "mariadbd"}, "mariadb*": {"mysqld", "mariadbd"}, "mongo*": {"mongod", "mongos"},
	"redis-cli": {"redis-server", "valkey-server"}, "valkey-cli": {"valkey-server"}, "etcdctl": {"etcd"},
	"docker": {"dockerd"}, "docker-compose": {"dockerd"}, "ctr": {"containerd"}, "crictl": {"containerd", "crio"},
	"scontrol": slurm, "squeue": slurm, "scancel": slurm, "supervisorctl": {"supervisord"}, "rabbitmqctl": {"beam.smp", "epmd"},
}

var (
	slurm = []string{"slurmd", "slurmctld", "munged"}

	wordPattern = regexp.MustCompile(`[\w./@+-]+`)
	portPattern = regexp.MustCompile(`(?i)(?:(?:localhost|127\.0\.0\.1|\[::1\]):|localhost/|127\.0\.0\.1/|(?:\s-p|port)[ =]?)(\d+)`)
	// processTool captures the arguments of a program that finds processes by a pattern.
	processTool = regexp.MustCompile(`\b(?:pkill|pgrep|killall|pidof)((?:[ \t]+(?:'[^']*'|"[^"]*"|[^\s;&|)'"]+))+)`)
	operand     = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// mentionedIn lists the units that commands name. That covers one which has not
// made its first connection yet, and one which only sends a signal.
func (m *machine) mentionedIn(commands []string) (names []string) {
	for _, command := range commands {
		words := wordPattern.FindAllString(command, -1)
		programs := make([]string, len(words))
		for i, word := range words {
			programs[i] = path.Base(word)
		}
		if slices.Contains(programs, "systemctl") || slices.Contains(programs, "service") {
			for _, word := range words {
				name, _ := manager.Name(word)
				names = append(names, name)
			}
		}
		for _, pattern := range processPatterns(command) {
			names = append(names, m.unitsOf(m.where(func(_ int, p process) bool { return pattern.MatchString(p.name) || pattern.MatchString(p.commandLine) }))...)
		}
		daemons := serversFor(programs)
		for _, l := range m.listeners {
			isDaemon := func(pid int) bool { return slices.Contains(daemons, m.processes[pid].name) }
			if slices.Contains(words, l.path) || slices.Contains(portsIn(command), l.port) || slices.ContainsFunc(l.pids, isDaemon) {
				names = append(names, m.unitsOf(l.pids)...)
			}
		}
	}
	return names
}

func processPatterns(command string) (patterns []*regexp.Regexp) {
	for _, call := range processTool.FindAllStringSubmatch(command, -1) {
		operands := slices.DeleteFunc(operand.FindAllString(call[1], -1), func(word string) bool {
			return strings.HasPrefix(word, "-") || strings.ContainsAny(word, "<>")
		})
		// The last one is the pattern. Those before it may be values of options.
		if len(operands) > 0 {
			if pattern, err := regexp.Compile(strings.Trim(operands[len(operands)-1], `'"`)); err == nil {
				patterns = append(patterns, pattern)
			}
		}
	}
	return patterns
}

// interpreters run clients and daemons alike.
var interpreters = regexp.MustCompile(`^(python.*|perl|ruby|node|java|php.*|(ba|da|z)?sh|busybox|socat|nc)$`)

func serversFor(programs []string) (daemons []string) {
	for _, program := range programs {
		if !interpreters.MatchString(program) {
			daemons = append(daemons, program)
		}
		for client, servers := range serversByClient {
			if matches, _ := path.Match(client, program); matches {
				daemons = append(daemons, servers...)
			}
		}
	}
	return daemons
}

func portsIn(command string) (ports []uint64) {
	for _, match := range portPattern.FindAllStringSubmatch(command, -1) {
		if port, err := strconv.ParseUint(match[1], 10, 16); err == nil && port != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

// PidfilesIn lists the pidfiles that commands name.
func PidfilesIn(commands []string) []string {
	return slices.DeleteFunc(wordPattern.FindAllString(strings.Join(commands, " "), -1), func(word string) bool {
		return !path.IsAbs(word) || path.Ext(word) != ".pid"
	})
}
