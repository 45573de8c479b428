# It holds every version that has been released, so "make clean" leaves it.
RELEASE_DIR ?= release

SETUP += setup-release setup-test-release
TEST_ALL += test-release

.PHONY: release release-key-given release-check setup-release setup-test-release test-release

# In this order, so that a refusal comes before anything is built.
release: release-check package
	scripts/release.sh '$(DIST)' '$(RELEASE_DIR)'

release-check: release-key-given setup-release
	@scripts/release-check.sh '$(VERSION)' '$(RELEASE_DIR)'

release-key-given:
	@[ -n "$$RELEASE_KEY$$RELEASE_KEY_FILE" ] || { \
		echo 'A release needs an OpenPGP key. Set RELEASE_KEY to the ID of one in your keyring, or' >&2; \
		echo 'RELEASE_KEY_FILE to a file with a secret key. See docs/reference/packages.md.' >&2; exit 1; }

setup-release:
	scripts/debian-tools.sh gnupg gpgv apt-utils createrepo-c rpm

setup-test-release: setup-release
	scripts/debian-tools.sh dnf curl

# Real apt and dnf install into roots of their own. That needs root.
test-release: setup-test-release package
	DIST='$(abspath $(DIST))' NFPM='$(NFPM)' SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' \
		go test -tags dist -count=1 ./test/release $(RELEASE_FLAGS)
