package manager

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

var types = []string{".service", ".scope", ".socket", ".target", ".slice", ".timer", ".path", ".mount", ".automount", ".swap", ".device"}

// Name completes a unit's name as systemctl does, so "nginx" is "nginx.service",
// and refuses one that no running unit can have.
func Name(text string) (string, error) {
	name := strings.TrimSpace(text)
	if !slices.Contains(types, path.Ext(name)) {
		name += ".service"
	}
	stem := strings.TrimSuffix(name, path.Ext(name))
	invalid := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(`:-_.\@`, r)
	}
	switch {
	case strings.ContainsAny(name, "*?["):
		return "", fmt.Errorf("%q is a pattern: name one unit", text)
	case stem == "" || stem[0] == '@' || len(name) > 255 || strings.ContainsFunc(name, invalid):
		return "", fmt.Errorf("%q is not the name of a unit, such as nginx.service", text)
	case strings.HasSuffix(stem, "@"):
		return "", fmt.Errorf("%q is a template: name an instance, such as %s1%s", text, stem, path.Ext(name))
	}
	return name, nil
}

// Own lists the units that this process runs in, outermost first: its slices,
// then its service or scope. Stopping any of them waits for this process.
func Own() []string { return Of(os.Getpid()) }

// Of is Own for any process. It is empty for one that has gone.
func Of(pid int) []string {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // without cgroups there are no units
	return unitsOf(string(cgroups))
}

func unitsOf(cgroups string) []string {
	for line := range strings.Lines(cgroups) {
		// The unified hierarchy has no name. Where both exist, they agree.
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != "name=systemd" {
			continue
		}
		var found []string
		for name := range strings.SplitSeq(fields[2], "/") {
			if !slices.Contains(types, path.Ext(name)) {
				continue
			}
			// systemd puts "_" before a name that could clash with a cgroup's own files.
			if found = append(found, strings.TrimPrefix(name, "_")); path.Ext(name) != ".slice" {
				break // anything deeper belongs to another manager
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}
