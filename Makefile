# Raise it after each release. A commit past the last tag counts as a prerelease of
# it, since apt and rpm would take git's v0.1.0-3-g1a2b3c4 for older than v0.1.0.
NEXT_VERSION := v0.2.0
VERSION ?= $(or $(shell git describe --tags --match 'v*' --dirty 2>/dev/null | sed -E 's/.*(-[0-9]+-g)/$(NEXT_VERSION)\1/'),$(NEXT_VERSION))
TOOLS ?= $(HOME)/.cache/spot-agent-tools
# gRPC, which the storage library pulls in, would link its debug pages. Their
# templates make the linker keep every exported method: 5 MB more.
BUILD_TAGS := grpcnotrace
GO_BUILD = CGO_ENABLED=0 go build -trimpath -tags '$(BUILD_TAGS)' -ldflags '-s -w -X spot-agent/cli.version=$(VERSION)'
HOST_ARCH := $(shell go env GOHOSTARCH)

# Each file in mk/ adds its own targets to these lists.
SETUP :=
# What several suites share. test-all makes these first.
TEST_INPUTS := build
TEST_ALL :=
TEST_EXTRA :=
# A suite NAME has a target measure-NAME.
BENCH :=

.DEFAULT_GOAL := build
.NOTPARALLEL:
include $(wildcard mk/*.mk)

.PHONY: setup build test test-race test-norace test-all vm-suite other-suites test-extra bench clean always

# The packages, the image and the benchmarks all take this one. Go knows whether it is current.
bin/%/spot-agent: always
	GOOS=linux GOARCH=$* $(GO_BUILD) -o $@ ./cmd/spot-agent

build: bin/$(HOST_ARCH)/spot-agent
	ln -f $< bin/spot-agent

test:
	go test ./...

# As .ci/run runs them.
test-race:
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race ./...

# The tests that the detector would make too slow.
test-norace:
	scripts/test-files.sh '^//go:build .*!race'

# A guest keeps one core busy, and two cases give it only the real 30 s. So the
# other suites take turns beside it, and give way. test-norace runs dozens of jobs
# at once and needs both cores, so it goes first.
test-all: setup $(TEST_INPUTS) test-norace
	+@scripts/beside.sh 5 '$(MAKE) other-suites' $(MAKE) vm-suite

# The two sides of test-all. They must not make again what the other one reads.
MAKE_SUITES = $(MAKE) --no-print-directory --keep-going $(addprefix --assume-old=,$(SETUP) $(TEST_INPUTS))
vm-suite:
	+@$(MAKE_SUITES) test-vm
other-suites:
	+@$(MAKE_SUITES) $(TEST_ALL)

# The suites that take too long for test-all.
test-extra: $(TEST_EXTRA)

# $(call MEASURE,SUITES) runs them all, prints one table, and fails unless every target is met.
MEASURE = go build -o bin/bench-table ./test/internal/target/table && bin/bench-table $(1)

bench:
	@$(call MEASURE,$(BENCH))

clean:
	rm -rf bin dist

# Installs the programs that test-all and lint need. Each suite installs its own too.
setup: $(SETUP)
