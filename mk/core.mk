TEST_ALL += test-tools test-fuzz-quick
TEST_EXTRA += test-kills
BENCH += reaction idle
SETUP += setup-alerts setup-nat
FUZZ_TIME ?= 30s
FUZZED = $(sort $(dir $(shell grep -rl --include='*_test.go' '^func Fuzz' .)))

CORE_BENCH = SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' go test -tags bench -run '^$$' -benchtime 1x -timeout 30m -v ./test/bench

.PHONY: setup-alerts setup-nat test-tools test-fuzz test-fuzz-quick test-kills bench-reaction measure-reaction bench-idle measure-idle

setup-alerts:
	scripts/debian-tools.sh prometheus

setup-nat:
	scripts/debian-tools.sh nftables

# The tests that need promtool, nft, fake-gcs-server or rclone.
test-tools: setup-alerts setup-nat setup-storage setup-mounts
	scripts/test-files.sh '^//go:build tools$$|storetest\.Run' -tags tools

test-fuzz:
	for package in $(FUZZED); do \
		go test -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x $$package || exit; \
	done

# Without coverage to guide it, which takes minutes to compile into every dependency.
test-fuzz-quick:
	for package in $(FUZZED); do \
		go test -run '^$$' $$package -args -test.fuzz . -test.fuzztime 30000x -test.fuzzcachedir '$(abspath bin/fuzz)' || exit; \
	done

# `make test` kills it at fewer points.
test-kills:
	go test -count=1 -run TestAKilledDaemon ./test/cli -kills 200

bench-reaction bench-idle: bench-%:
	@$(call MEASURE,$*)

measure-reaction: build
	scripts/debian-tools.sh curl gcc libc6-dev
	$(CORE_BENCH) -bench 'Reaction|ManyHandlers|Saturated|Successor'

measure-idle: build
	$(CORE_BENCH) -bench 'Footprint|Soak'
