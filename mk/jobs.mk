TEST_ALL += test-freeze
BENCH += freeze
SETUP += setup-criu

JOBS_TEST = PATH='$(TOOLS)/criu/bin':"$$PATH" SPOT_AGENT_BINARY='$(abspath bin/spot-agent)'

.PHONY: setup-criu test-freeze bench-freeze measure-freeze

setup-criu:
	scripts/debian-tools.sh python3 gcc libc6-dev
	scripts/criu.sh '$(TOOLS)/criu'

# Real programs under the real criu, on this machine's kernel. Needs root.
test-freeze: setup-criu build
	$(JOBS_TEST) scripts/test-files.sh '^//go:build criu$$' -tags criu $(FREEZE_FLAGS)

bench-freeze:
	@$(call MEASURE,freeze)

measure-freeze: setup-criu build
	$(JOBS_TEST) go test -tags bench,criu -count=1 -timeout 30m -run '^TestSpeed' -v ./test/jobs
