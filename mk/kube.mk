TEST_ALL += test-kube
TEST_INPUTS += kube-test-image
BENCH += kube
SETUP += setup-kube

KUBE_VERSION := 1.34.3
IMAGE_DIR ?= dist/image
IMAGE_ARCHES ?= amd64 arm64
IMAGE_CERTS ?= /etc/ssl/certs/ca-certificates.crt

# The tests mostly wait, so many run at once.
KUBE_TEST = PATH='$(TOOLS)/kube/bin':"$$PATH" SPOT_AGENT_IMAGE='$(abspath bin/test-image)' go test -count=1 -parallel=6

.PHONY: image setup-kube kube-test-image test-kube bench-kube measure-kube

# $(call IMAGE,ARCHES,FOLDER) writes an OCI layout, to push with crane or skopeo.
define IMAGE
	rm -rf '$(2)/blobs'
	go run -C tools/image . -o '$(abspath $(2))' -version '$(VERSION)' -certs '$(abspath $(IMAGE_CERTS))' \
		$(foreach arch,$(1),'$(arch)=$(abspath bin/$(arch)/spot-agent)')
endef

image: $(IMAGE_ARCHES:%=bin/%/spot-agent)
	$(call IMAGE,$(IMAGE_ARCHES),$(IMAGE_DIR))

setup-kube:
	scripts/conda-tools.sh '$(TOOLS)/kube' kubernetes-server=$(KUBE_VERSION) kubernetes-client=$(KUBE_VERSION) etcd=3.4.16 bubblewrap

kube-test-image: bin/$(HOST_ARCH)/spot-agent
	$(call IMAGE,$(HOST_ARCH),bin/test-image)

test-kube: build setup-kube kube-test-image
	$(KUBE_TEST) -tags kube ./test/kube

bench-kube:
	@$(call MEASURE,kube)

measure-kube: setup-kube kube-test-image
	$(KUBE_TEST) -tags kube,bench -run 'TestDrainSpeed|TestIdleInAPod' -v ./test/kube
