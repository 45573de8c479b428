package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/config/recipes"
	"spot-agent/internal/ui/humanize"
)

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [NAME...]",
		Short: "Print a config for what runs here, or for the named recipes",
		Long: `Looks at what runs on this machine, and prints one commented config for it. With names, it
prints those recipes instead. Either way the config ends with a sync of the disks. It writes no file.

Recipes for jobs can upload their saves, and restore them on the next VM. Without --upload, those
lines are printed as comments.`,
		Example: `  sudo spot-agent init > spot.yaml
  spot-agent init huggingface --upload gs://BUCKET/run-7
  spot-agent init --list
  spot-agent init nginx postgresql webhook`,
		ValidArgs: recipes.Names(recipes.All()),
		Args:      cobra.ArbitraryArgs,
	}
	list := cmd.Flags().Bool("list", false, "list the recipes")
	upload := cmd.Flags().String("upload", "", "have each recipe that uploads do so below this `URL`, gs://BUCKET/PREFIX or file:///FOLDER")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		chosen, err := recipes.Named(names...)
		switch {
		case *list && (len(names) > 0 || *upload != ""):
			return usageError{errors.New("--list takes no names and no --upload")}
		case *list:
			return listRecipes(cmd.OutOrStdout())
		case err != nil:
			return usageError{err}
		case len(names) == 0:
			chosen = detectRecipes(cmd)
		}
		return printRecipes(cmd, chosen, *upload)
	}
	return cmd
}

func printRecipes(cmd *cobra.Command, chosen []recipes.Recipe, store string) error {
	uploading := strings.Join(recipes.Names(recipes.Uploading(chosen)), ", ")
	switch {
	case store == "" && uploading != "":
		fmt.Fprintf(cmd.ErrOrStderr(), "spot-agent: the saves of %s will stay on this VM's disk; to send them to a bucket, add --upload gs://BUCKET/PREFIX\n", uploading)
	case store != "" && uploading == "":
		return usageError{errors.New("--upload: none of these recipes uploads")}
	case store != "":
		if _, err := checkpoint.ParseURL(store); err != nil {
			return usageError{fmt.Errorf("--upload: %w", err)}
		}
	}
	_, err := io.WriteString(cmd.OutOrStdout(), recipes.Combine(chosen, store))
	return err
}

func detectRecipes(cmd *cobra.Command) []recipes.Recipe {
	found, doubts := recipes.Detect(cmd.Context())
	for _, doubt := range doubts {
		fmt.Fprintln(cmd.ErrOrStderr(), "spot-agent:", humanize.Line(doubt.Error()))
	}
	if len(found) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "spot-agent: nothing that has a recipe runs here; see 'spot-agent init --list'")
	}
	return found
}

func listRecipes(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, recipe := range recipes.All() {
		fmt.Fprintf(table, "%s\t%s\n", recipe.Name, recipe.Summary())
	}
	return table.Flush()
}
