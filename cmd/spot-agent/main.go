// Command spot-agent saves a Spot VM's work before Compute Engine takes it back.
package main

import "spot-agent/cli"

func main() { cli.Main() }
