//go:build race

package harness

const raceEnabled, buildFolder = true, "test-race"
