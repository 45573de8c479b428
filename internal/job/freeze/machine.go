package freeze

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

// machine is where an image was made.
type machine struct {
	CPU    string   `json:"cpu"`
	Flags  []string `json:"cpu_flags"`
	Kernel string   `json:"kernel"`
}

func thisMachine() (m machine) {
	info, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.Lines(first) {
		switch key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
		case "model name", "CPU part":
			m.CPU = strings.TrimSpace(value)
		case "flags", "Features":
			m.Flags = strings.Fields(value)
		}
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	m.Kernel = strings.TrimSpace(string(release))
	return m
}

// against says how the machine of a thaw differs from m, or returns "".
func (m machine) against(now machine) string {
	var differences []string
	lacks := slices.DeleteFunc(slices.Clone(m.Flags), func(flag string) bool { return slices.Contains(now.Flags, flag) })
	if m.CPU != now.CPU || !slices.Equal(m.Flags, now.Flags) {
		differences = append(differences, fmt.Sprintf("it was frozen on the CPU %q, and this is %q, which lacks %s: use the same machine series and CPU platform",
			m.CPU, now.CPU, cmp.Or(strings.Join(lacks, " "), "none of its flags")))
	}
	if m.Kernel != now.Kernel {
		differences = append(differences, fmt.Sprintf("it was frozen on Linux %s, and this is %s", m.Kernel, now.Kernel))
	}
	return strings.Join(differences, "; ")
}
