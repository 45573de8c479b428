TEST_EXTRA += test-storage
BENCH += storage
SETUP += setup-storage setup-mounts

# How often test-storage kills the agent during an upload. The whole proof is 100.
KILLS ?= 24
SEED ?= 1
# Which benchmarks bench-storage runs, as a pattern for `go test -run`.
STORAGE_BENCH ?= ^Test(Speed|Stored|Memory)
# The release that bench-storage compares this build with.
RELEASED_COMMIT := e8414c280b3c9784068b1d405b42d9e9cd93e3e8
RELEASED_BINARY := $(TOOLS)/released-$(RELEASED_COMMIT)/spot-agent

.PHONY: setup-storage setup-mounts test-storage setup-bench-storage bench-storage measure-storage

# The tests find fake-gcs-server in Go's build cache.
setup-storage:
	GOFLAGS="$$GOFLAGS -tags=disable_grpc_modules" go tool -C tools/fake-gcs -n fake-gcs-server

setup-mounts:
	scripts/debian-tools.sh rclone fuse3 xfsprogs

# The tag moves these tests from a store in their own process to fake-gcs-server.
# test-all holds both stores to the conformance suite, and leaves these to test-extra.
test-storage: setup-storage setup-mounts
	go test -tags tools -count=1 ./internal/checkpoint/...
	go test -tags tools -count=1 ./test/storage -kills $(KILLS) -seed $(SEED)

# $(call FROM_RELEASE,ARGUMENTS,PRODUCT) runs the release's own make, and keeps its product as the
# target. It needs that commit: a shallow clone lacks it.
define FROM_RELEASE
	rm -rf '$@.source'
	mkdir -p '$@.source'
	git archive --output '$@.source/tar' $(RELEASED_COMMIT)
	tar -x -C '$@.source' -f '$@.source/tar'
	$(MAKE) -C '$@.source' $(1)
	mv '$@.source/$(2)' '$@'
	rm -rf '$@.source'
endef

$(RELEASED_BINARY):
	$(call FROM_RELEASE,build VERSION=released,bin/spot-agent)

# Python and PyTorch are those of the recipes' tests.
setup-bench-storage: $(RELEASED_BINARY)
	scripts/debian-tools.sh restic
	scripts/conda-tools.sh '$(TOOLS)/storage' rclone=1.73.3 time=1.10 python=3.12 pytorch-cpu=2.13.0

bench-storage:
	@$(call MEASURE,storage)

measure-storage: setup-bench-storage build
	PATH='$(TOOLS)/storage/bin':"$$PATH" SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' SPOT_AGENT_RELEASED='$(RELEASED_BINARY)' \
		go test -tags bench -count=1 -timeout 30m -run '$(STORAGE_BENCH)' -v ./test/storage
