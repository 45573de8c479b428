// Command man writes a man page for each of spot-agent's commands, from their help.
//
// It is a module of its own, to keep a Markdown converter out of the agent's. After
// a change to the agent's dependencies, run: go mod tidy -C tools/man
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"spot-agent/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: man FOLDER")
	}
	root := cli.NewRootCommand()
	root.InitDefaultVersionFlag()
	if err := writePages(root, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writePages(cmd *cobra.Command, folder string) error {
	commands := ""
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			commands += fmt.Sprintf("\n\n**%s**\n: %s", sub.Name(), sub.Short)
			if err := writePages(sub, folder); err != nil {
				return err
			}
		}
	}
	cmd.Long, cmd.DisableAutoGenTag = markdown(cmd.Long), true
	if commands != "" {
		cmd.Long += "\n\n# COMMANDS" + commands
	}
	// cobra insists on a date, which would make two builds differ. This one is taken out.
	var date time.Time
	var page bytes.Buffer
	header := &doc.GenManHeader{Section: "8", Source: "spot-agent", Manual: "System Administration", Date: &date}
	if err := doc.GenMan(cmd, header, &page); err != nil {
		return err
	}
	name := strings.ReplaceAll(cmd.CommandPath(), " ", "-") + ".8"
	return os.WriteFile(filepath.Join(folder, name), bytes.Replace(page.Bytes(), []byte(date.Format("Jan 2006")), nil, 1), 0o644)
}

// markdown keeps the layout of a paragraph that help has indented, such as a table.
func markdown(help string) string {
	paragraphs := strings.Split(help, "\n\n")
	for i, paragraph := range paragraphs {
		if strings.HasPrefix(paragraph, "  ") {
			paragraphs[i] = "```\n" + paragraph + "\n```"
		}
	}
	return strings.Join(paragraphs, "\n\n")
}
