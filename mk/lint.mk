TEST_TAGS := vm,kube,recipes,dist,tools,bench,criu
LINT_TOOLS := $(TOOLS)/lint
SETUP += setup-lint

.PHONY: lint setup-lint tidy

setup-lint:
	scripts/conda-tools.sh '$(LINT_TOOLS)' golangci-lint=2.12.2

# The other two import the first.
tidy:
	for module in . tools/man examples/custom-agent; do go mod tidy -C $$module || exit; done

# golangci-lint keys its cache by content, but stores paths. In a shared cache, one
# checkout gets another's findings, and looks there for their nolint comments.
lint: export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)
lint: setup-lint
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	set -e; for module in $$(git ls-files '*go.mod'); do \
		cd $(CURDIR)/$$(dirname $$module); \
		[ -n "$$(git ls-files '*.go')" ] || continue; \
		go vet -tags $(TEST_TAGS) ./...; \
		'$(LINT_TOOLS)/bin/golangci-lint' run --config $(CURDIR)/.golangci.yml --build-tags $(TEST_TAGS); \
	done
