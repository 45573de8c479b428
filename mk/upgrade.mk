TEST_EXTRA += test-upgrade

RELEASED_DIST := $(TOOLS)/released-packages-$(RELEASED_COMMIT)

.PHONY: test-upgrade

# The release's own `make package`. Outside a repository it takes its own version.
$(RELEASED_DIST):
	$(call FROM_RELEASE,package ARCHES=amd64,dist)

# The tag dist keeps these cases out of test-vm and test-vm-extra.
test-upgrade: package setup-vm setup-storage $(RELEASED_DIST)
	RELEASED_DIST='$(RELEASED_DIST)' $(VM_TEST) -tags vm,dist -v -run '^TestUpgrade' $(VM_FLAGS) ./test/vm
