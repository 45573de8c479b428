# First, since it uses one core and leaves the other to whatever runs beside it.
SETUP := setup-vm $(SETUP)
TEST_ALL += test-vm
TEST_EXTRA += test-vm-extra
BENCH += bench-hold

VM_TEST = VM_IMAGE='$(TOOLS)/vm' DIST='$(abspath bin/vm)' PATH="$$PATH:/usr/sbin" go test -tags vm -count=1 -timeout 40m

.PHONY: setup-vm vm-package test-vm test-vm-extra bench-hold

setup-vm:
	scripts/vm-image.sh '$(TOOLS)/vm'

vm-package: build setup-package
	$(call PACKAGE,amd64,bin/vm)

# Choose cases with: make test-vm VM_FLAGS='-run Bypass'
test-vm: vm-package setup-vm setup-storage
	$(VM_TEST) -v -skip '^TestExtra' $(VM_FLAGS) ./test/vm

# These take minutes under emulation, so test-all leaves them out.
test-vm-extra: vm-package setup-vm setup-storage
	$(VM_TEST) -v -run '^TestExtra' $(VM_FLAGS) ./test/vm

bench-hold: vm-package setup-vm
	scripts/debian-tools.sh gcc libc6-dev
	$(CORE_BENCH) -bench Hold
	$(VM_TEST) -run '^$$' -bench Shutdown -benchtime 1x ./test/vm
