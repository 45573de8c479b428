package cli

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestManPageListsTheCommands(t *testing.T) {
	page, err := os.ReadFile("../packaging/spot-agent.8")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), ".SH COMMANDS\n")
	section, _, _ = strings.Cut(section, "\n.SH ")
	var listed, commands []string
	for _, entry := range regexp.MustCompile(`\.TP\n\.BR? (\w+)`).FindAllStringSubmatch(section, -1) {
		listed = append(listed, entry[1])
	}
	for _, command := range newRootCommand().Commands() {
		if command.IsAvailableCommand() {
			commands = append(commands, command.Name())
		}
	}
	if !slices.Equal(listed, commands) {
		t.Errorf("the man page lists %q, and the commands are %q", listed, commands)
	}
}
