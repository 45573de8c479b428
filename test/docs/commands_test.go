package docs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"spot-agent/cli"
)

// sharedFlags are explained once, and only named under each command.
var sharedFlags = []string{"config", "log-format", "log-level"}

func TestTheCommandsPageFollowsTheCode(t *testing.T) {
	index, sections := tableHead("Command", "What it does"), ""
	for _, cmd := range commandsBelow(cli.NewRootCommand()) {
		if !strings.HasPrefix(nameOf(cmd), "completion ") { // cobra's own, one for each shell
			index += row(fmt.Sprintf("[`%s`](#%s)", nameOf(cmd), anchor(nameOf(cmd))), helpAsMarkdown(cmd.Short))
			sections += commandSection(cmd)
		}
	}
	daemon, _, _ := cli.NewRootCommand().Find([]string{"run"})
	shared := tableHead("Flag", "Meaning")
	for _, name := range sharedFlags {
		shared += flagRow(daemon.Flag(name))
	}
	regions{"index": index, "shared flags": shared, "commands": sections}.mustBeOn(t, "reference/commands.md")
}

func TestEveryVariableThatTheAgentReadsIsListed(t *testing.T) {
	mustTabulate(t, "reference/commands.md", "Environment", firstArguments(t, "os.Getenv", "os.LookupEnv"))
}

func commandsBelow(parent *cobra.Command) (commands []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			commands = append(append(commands, cmd), commandsBelow(cmd)...)
		}
	}
	return commands
}

func nameOf(cmd *cobra.Command) string { return strings.TrimPrefix(cmd.CommandPath(), "spot-agent ") }

func commandSection(cmd *cobra.Command) string {
	parts := []string{"## " + nameOf(cmd), helpAsMarkdown(cmd.Short) + "."}
	if !cmd.HasAvailableSubCommands() {
		parts = append(parts, "```text\n"+cmd.UseLine()+"\n```")
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmd.Long), "\n\n") {
		if strings.HasPrefix(paragraph, "  ") { // a table that is laid out by hand
			parts = append(parts, "```text\n"+paragraph+"\n```")
		} else if paragraph != "" {
			parts = append(parts, helpAsMarkdown(paragraph))
		}
	}
	var own string
	var shared []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(sharedFlags, flag.Name) {
			shared = append(shared, "--"+flag.Name)
		} else if !flag.Hidden {
			own += flagRow(flag)
		}
	})
	if own != "" {
		parts = append(parts, tableHead("Flag", "Meaning")+strings.TrimSpace(own))
	}
	if len(shared) > 0 {
		line := "[Shared flags](#shared-flags): " + codeList(shared)
		if level := cmd.Flag("log-level"); level != nil {
			line += " (default " + code(level.DefValue) + ")"
		}
		parts = append(parts, line+".")
	}
	examples := strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")
	return strings.Join(parts, "\n\n") + "\n\n```sh" + examples + "\n```\n\n"
}

func flagRow(flag *pflag.Flag) string {
	value, meaning := pflag.UnquoteUsage(flag)
	names := code(strings.TrimSpace("--" + flag.Name + " " + value))
	if flag.Shorthand != "" {
		names = code("-"+flag.Shorthand) + ", " + names
	}
	meaning = helpAsMarkdown(meaning)
	// The log's level has another default in each command.
	if preset := strings.Trim(flag.DefValue, "[]"); !slices.Contains([]string{"", "false", "0", "0s"}, preset) && flag.Name != "log-level" {
		meaning += " (default " + code(preset) + ")"
	}
	return row(names, meaning)
}

// literalInHelp matches what a terminal shows bare and Markdown needs as code: quoted
// text, flags, variables, URLs, and names with an underscore or a glob.
var literalInHelp = regexp.MustCompile(`"[^"\n]+"|--\w[\w-]*|\$\{.+?\}|\w+://[\w/]+|\w+_[\w=]+|\.[\w.-]+\*`)

func helpAsMarkdown(help string) string {
	return literalInHelp.ReplaceAllStringFunc(help, func(literal string) string { return code(strings.Trim(literal, `"`)) })
}
