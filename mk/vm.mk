# First, since it uses one core and leaves the other to whatever runs beside it.
SETUP := setup-vm $(SETUP)
TEST_EXTRA += test-vm-extra
BENCH += hold shutdown

VM_TEST = VM_IMAGE='$(TOOLS)/vm' DIST='$(abspath $(DIST))' PATH="$$PATH:/usr/sbin" go test -tags vm -count=1 -timeout 90m
# test-vm takes half of the cores, and test-all runs its other suites on the rest.
VM_GUESTS ?= $(shell echo $$((($$(nproc) + 1) / 2)))

.PHONY: setup-vm test-vm test-vm-extra bench-hold measure-hold measure-shutdown

setup-vm:
	scripts/vm-image.sh '$(TOOLS)/vm'

# Choose cases with: make test-vm VM_FLAGS='-run Bypass'
test-vm: package setup-vm setup-storage
	$(VM_TEST) -v -parallel $(VM_GUESTS) -skip '^TestExtra' $(VM_FLAGS) ./test/vm

# These take minutes under emulation, so test-all leaves them out.
test-vm-extra: package setup-vm setup-storage
	$(VM_TEST) -v -run '^TestExtra' $(VM_FLAGS) ./test/vm

bench-hold:
	@$(call MEASURE,hold shutdown)

measure-hold: build
	scripts/debian-tools.sh gcc libc6-dev
	$(CORE_BENCH) -bench Hold

measure-shutdown: package setup-vm setup-storage
	$(VM_TEST) -run '^$$' -bench Shutdown -benchtime 1x ./test/vm
