package recipes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"spot-agent/internal/config"
)

var handlerName = regexp.MustCompile(`(?m)^  - name: (\S+)\n`)

// Combine returns one config with all the recipes, and a sync of the disks at
// its end. It works on their text, which keeps the comments as they were set.
// Those that upload do so below the URL store, and not at all if that is "".
func Combine(recipes []Recipe, store string) string {
	if !slices.Contains(Names(recipes), lastRecipe) {
		recipes = append(slices.Clone(recipes), Recipe{Name: lastRecipe})
	}
	var settings, sections []string
	for _, recipe := range recipes {
		head, handlers, _ := strings.Cut(recipe.text(), "\n\nhandlers:\n")
		paragraphs := strings.Split(head, "\n\n")
		for _, setting := range paragraphs[1:] {
			if !slices.Contains(settings, setting+"\n\n") {
				settings = append(settings, setting+"\n\n")
			}
		}
		about := "  " + strings.ReplaceAll(paragraphs[0], "\n", "\n  ")
		sections = append(sections, about+"\n"+recipe.order(withStore(handlers, store), recipes))
	}
	handlers := strings.Join(sections, "\n")
	first := "Save"
	if strings.Contains(handlers, "EDIT") {
		first = "Check the lines marked EDIT, and save"
	}
	return fmt.Sprintf(`# A spot-agent config from these recipes: %s.
# %s it as %s.
# Then run: systemctl reload spot-agent; spot-agent doctor; spot-agent rehearse

# notice: 120s  # if the VM was created with that notice

%shandlers:
%s`, strings.Join(Names(recipes), ", "), first, config.DefaultPath, strings.Join(settings, ""), handlers)
}

// order makes the first of a recipe's handlers wait for the others that it serves.
func (r Recipe) order(handlers string, others []Recipe) string {
	var after []string
	for _, other := range others {
		if slices.Contains(r.serves, other.Name) {
			names := handlerName.FindAllStringSubmatch(other.text(), -1)
			after = append(after, names[len(names)-1][1])
		}
	}
	if after == nil {
		return handlers
	}
	nameLine := handlerName.FindString(handlers)
	return strings.Replace(handlers, nameLine, fmt.Sprintf("%s    after: [%s]  # what may need it until then\n    reserve: %s\n",
		nameLine, strings.Join(after, ", "), r.reserve), 1)
}
