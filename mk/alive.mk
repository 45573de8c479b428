TEST_EXTRA += test-alive

# Which seeds test-alive plays. `make test` plays a few, and a single one prints its story.
FIRST ?= 1
SEEDS ?= 200

.PHONY: test-alive

test-alive:
	go test -count=1 -timeout 0 -v ./test/alive -first $(FIRST) -seeds $(SEEDS) $(if $(filter 1,$(SEEDS)),-story)
