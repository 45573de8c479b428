// Command custom-agent is spot-agent with two more handler types.
package main

import (
	"context"
	"fmt"
	"os"

	"spot-agent/cli"
	"spot-agent/handlers"
)

// note writes down why the VM went.
type note struct {
	File handlers.Path `yaml:"file"`
	Size int64         `yaml:"size,omitempty"`
}

func (n *note) Run(_ context.Context, turn *handlers.Turn) error {
	text := fmt.Sprintf("%.*s\n", int(n.Size), turn.Reason)
	turn.Note("%d bytes", len(text))
	return os.WriteFile(string(n.File), []byte(text), 0o644)
}

func main() {
	handlers.Register("note", func() handlers.Runner { return &note{Size: 80} })
	handlers.Register("pause", func() handlers.Runner { return &pause{} })
	cli.Main()
}
