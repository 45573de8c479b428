//go:build !race

package harness

const raceEnabled, buildFolder = false, "test"
