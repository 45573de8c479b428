// Command table is behind `make bench`. For each SUITE among its arguments it
// runs `make measure-SUITE`, and it ends with a table of all their targets.
package main

import (
	"os"
	"os/exec"

	"spot-agent/test/internal/target"
)

func main() {
	if !target.Run(os.Stdout, os.Args[1:], measure) {
		os.Exit(1)
	}
}

func measure(suite, variable string) error {
	cmd := exec.Command("make", "--no-print-directory", "measure-"+suite)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), variable), os.Stdout, os.Stderr
	return cmd.Run()
}
