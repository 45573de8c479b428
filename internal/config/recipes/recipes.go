// Package recipes turns the files in examples/ into the config that `init` prints.
package recipes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"spot-agent/examples"
	"spot-agent/internal/config/strictyaml"
)

// Recipe is one file of examples/: a comment whose first line sums it up, then any
// settings, and `handlers:` last.
type Recipe struct {
	Name string

	// detect looks for the program. It is nil for a recipe that is only had by name.
	detect detector
	// serves lists the recipes whose programs may need this one's while they end.
	// With any of them it goes after, and is sure of reserve.
	serves  []string
	reserve string
	// sample is the text that stands for what detect finds.
	sample, found string
}

// lastRecipe ends every config.
const lastRecipe = "disks"

const sampleScript = `train\.py`

var (
	// drained programs finish their work with the help of others.
	drained = []string{"buildkite", "celery", "gitlab-runner", "haproxy", "nginx", "nomad"}
	clients = append([]string{"docker"}, drained...)
)

// all is in the order in which recipes are printed.
var all = []Recipe{
	{Name: "haproxy", detect: program("haproxy")},
	{Name: "nginx", detect: program("nginx")},
	{Name: "python", detect: training("python", syscall.SIGUSR1), sample: sampleScript},
	{Name: "lightning", detect: training("lightning", syscall.SIGTERM), sample: sampleScript},
	{Name: "huggingface", detect: training("huggingface", syscall.SIGTERM), sample: sampleScript},
	{Name: "torchrun", detect: training("torchrun", syscall.SIGUSR1), sample: sampleScript},
	{Name: "lammps", detect: matched("lammps")},
	{Name: "parallel", detect: loggedParallel},
	{Name: "celery", detect: matched("celery")},
	{Name: "gitlab-runner", detect: program("gitlab-runner")},
	{Name: "buildkite", detect: program("buildkite-agent")},
	{Name: "slurm", detect: program("slurmd")},
	{Name: "nomad", detect: program("nomad")},
	{Name: "docker", detect: containers, sample: "[web, worker]", serves: drained, reserve: "5s"},
	{Name: "redis", detect: program("redis-server"), serves: clients, reserve: "4s"},
	{Name: "postgresql", detect: program("postgres"), serves: clients, reserve: "4s"},
	// Many a system service keeps a database, so an open one is no sign of a job.
	{Name: "sqlite", serves: clients, reserve: "4s"},
	{Name: "webhook"},
	{Name: "journald", detect: keptJournal},
	{Name: lastRecipe},
}

// All returns every recipe.
func All() []Recipe { return slices.Clone(all) }

// Names lists the names of recipes.
func Names(recipes []Recipe) []string {
	names := make([]string, len(recipes))
	for i, recipe := range recipes {
		names[i] = recipe.Name
	}
	return names
}

// Named returns the recipes that names ask for, once each.
func Named(names ...string) ([]Recipe, error) {
	wanted, known := map[string]bool{}, Names(all)
	for _, given := range names {
		name := strings.ToLower(given)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no recipe %q: %s", given, strictyaml.Hint(name, known))
		}
		wanted[name] = true
	}
	return slices.DeleteFunc(All(), func(r Recipe) bool { return !wanted[r.Name] }), nil
}

func (r Recipe) text() string {
	data, err := examples.Files.ReadFile(r.Name + ".yaml")
	if err != nil {
		panic(err) // the table and the folder are built into one binary
	}
	if r.found == "" {
		return string(data)
	}
	return strings.Replace(string(data), r.sample, r.found, 1)
}

// match returns the pattern with which the recipe finds its processes.
func (r Recipe) match() *regexp.Regexp {
	_, rest, _ := strings.Cut(r.text(), "{match: '")
	pattern, _, _ := strings.Cut(rest, "'")
	return regexp.MustCompile(pattern)
}

// Summary says in one line what the recipe does.
func (r Recipe) Summary() string {
	line, _, _ := strings.Cut(r.text(), "\n")
	return strings.TrimPrefix(line, "# ")
}
