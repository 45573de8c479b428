TEST_EXTRA += test-storage
BENCH += storage
SETUP += setup-storage

# How often test-storage kills the agent during an upload. The whole proof is 100.
KILLS ?= 24
SEED ?= 1

.PHONY: setup-storage test-storage setup-bench-storage bench-storage measure-storage

# The tests find fake-gcs-server in Go's build cache.
setup-storage:
	GOFLAGS="$$GOFLAGS -tags=disable_grpc_modules" go tool -C tools/fake-gcs -n fake-gcs-server

# The tag moves these tests from a store in their own process to fake-gcs-server.
# test-all holds both stores to the conformance suite, and leaves these to test-extra.
test-storage: setup-storage
	go test -tags tools -count=1 ./internal/checkpoint/...
	go test -tags tools -count=1 ./test/storage -kills $(KILLS) -seed $(SEED)

setup-bench-storage: setup-storage
	scripts/conda-tools.sh '$(TOOLS)/storage' rclone=1.73.3 time=1.10

bench-storage:
	@$(call MEASURE,storage)

measure-storage: setup-bench-storage build
	PATH='$(TOOLS)/storage/bin':"$$PATH" SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' \
		go test -tags bench -count=1 -timeout 30m -run '^Test(Speed|Memory)' -v ./test/storage
