ARCHES ?= amd64 arm64
DIST ?= dist
NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm

SETUP += setup-package setup-templates
TEST_ALL += test-package test-templates

.PHONY: package compile-arches setup-package test-package setup-templates test-templates

setup-package: $(NFPM)

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# $(call PACKAGE,ARCHES,FOLDER) needs build and setup-package.
define PACKAGE
	mkdir -p $(2)
	rm -f $(2)/spot-agent[-_]* $(2)/SHA256SUMS
	$(call CROSS_BUILD,$(1),bin/$$arch/spot-agent)
	set -e; for arch in $(1); do \
		ARCH=$$arch VERSION=$(VERSION) NFPM=$(NFPM) scripts/package.sh bin/$$arch/spot-agent $(2); \
	done
	cd $(2) && sha256sum spot-agent[-_]* >SHA256SUMS
endef

package: build setup-package
	$(call PACKAGE,$(ARCHES),$(DIST))

# Fills only the build cache, so it can run while setup still downloads.
compile-arches:
	$(call CROSS_BUILD,$(ARCHES),/dev/null)

test-package: package
	DIST=$(abspath $(DIST)) go test -tags dist -count=1 ./packaging

setup-templates:
	scripts/template-tools.sh '$(TOOLS)/templates'

test-templates: setup-templates
	scripts/check-templates.sh '$(TOOLS)/templates'
