TEST_EXTRA += test-kubelet

.PHONY: setup-kubelet test-kubelet

# Only the guest runs this kubelet. Its containerd is Debian's, from the guest's image.
setup-kubelet: setup-kube
	scripts/conda-tools.sh '$(TOOLS)/kubelet' kubernetes-node=$(KUBE_VERSION)

# Choose cases with: make test-kubelet KUBELET_CASES=Service
test-kubelet: package kube-test-image setup-vm setup-kubelet
	export PATH='$(TOOLS)/kube/bin':"$$PATH" KUBELET='$(TOOLS)/kubelet/bin/kubelet' SPOT_AGENT_IMAGE='$(abspath bin/test-image)'; \
		$(VM_TEST) -tags vm,kube -v -run '^TestKubelet$$/($(KUBELET_CASES))' ./test/vm -no-snapshot
