package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = `  source <(spot-agent completion bash)
  spot-agent completion zsh > "${fpath[1]}/_spot-agent"`
	// Without this, a shell that is not known would be a success.
	completion.RunE = func(*cobra.Command, []string) error {
		return usageError{errors.New("name a shell: bash, zsh, fish or powershell")}
	}
}
