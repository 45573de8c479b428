TEST_ALL += test-alerts test-fuzz-quick
TEST_EXTRA += test-kills
BENCH += bench-reaction bench-idle
SETUP += setup-alerts
FUZZ_TIME ?= 30s
FUZZED := internal/config internal/record

CORE_BENCH = SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' go test -tags bench -run '^$$' -benchtime 1x -timeout 30m -v ./test/bench

.PHONY: setup-alerts test-alerts test-fuzz test-fuzz-quick test-kills bench-reaction bench-idle

setup-alerts:
	scripts/debian-tools.sh prometheus

test-alerts: setup-alerts
	go test -tags tools -count=1 -run Alert ./test/cli

test-fuzz:
	for package in $(FUZZED); do \
		go test -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x ./$$package || exit; \
	done

# Without coverage to guide it, which takes minutes to compile into every dependency.
test-fuzz-quick:
	for package in $(FUZZED); do \
		go test -run '^$$' ./$$package -args -test.fuzz . -test.fuzztime 30000x -test.fuzzcachedir '$(abspath bin/fuzz)' || exit; \
	done

# `make test` kills it at fewer points.
test-kills:
	go test -count=1 -run TestAKilledDaemon ./test/cli -kills 200

bench-reaction: build
	scripts/debian-tools.sh curl gcc libc6-dev
	$(CORE_BENCH) -bench 'Reaction|ManyHandlers|Saturated|Successor'

bench-idle: build
	scripts/debian-tools.sh gcc libc6-dev
	$(CORE_BENCH) -bench 'Footprint|Soak'
