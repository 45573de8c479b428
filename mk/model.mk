TEST_EXTRA += test-model

# How many seeds test-model runs, from SEED on. `make test` runs a few.
MODEL_SEEDS ?= 300

.PHONY: test-model

test-model:
	go test -count=1 -timeout 0 -v ./test/model -seed $(SEED) -seeds $(MODEL_SEEDS)
