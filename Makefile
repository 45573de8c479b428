VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.1.0)
TOOLS ?= $(HOME)/.cache/spot-agent-tools
# gRPC, which the storage library pulls in, would link its debug pages. Their
# templates make the linker keep every exported method: 5 MB more.
BUILD_TAGS := grpcnotrace
GO_BUILD = CGO_ENABLED=0 go build -trimpath -tags '$(BUILD_TAGS)' -ldflags '-s -w -X spot-agent/cli.version=$(VERSION)'
# $(call CROSS_BUILD,ARCHES,FILE) builds for each one. FILE may use $$arch.
CROSS_BUILD = for arch in $(1); do GOOS=linux GOARCH=$$arch $(GO_BUILD) -o $(2) ./cmd/spot-agent || exit; done

# Each file in mk/ adds its own targets to these lists.
TEST_ALL := test-race
TEST_EXTRA := test-race-cli
BENCH :=
SETUP :=

.DEFAULT_GOAL := build
.NOTPARALLEL:
include $(wildcard mk/*.mk)

.PHONY: setup build test test-race test-race-cli test-all test-extra bench clean

build:
	$(GO_BUILD) -o bin/spot-agent ./cmd/spot-agent

test:
	go test ./...

# `make test` has vetted the same code.
test-race:
	CGO_ENABLED=1 go test -race -vet=off $$(go list ./... | grep -v /test/cli$$)

# The detector makes each of its many starts of the binary slow.
test-race-cli:
	CGO_ENABLED=1 go test -race -vet=off ./test/cli

test-all: $(TEST_ALL)

# The suites that take too long for test-all.
test-extra: $(TEST_EXTRA)

bench: $(BENCH)

clean:
	rm -rf bin dist

# Installs the programs that test-all, bench and lint need. They do so themselves too.
setup: $(SETUP)
