.PHONY: docs

# Writes docs/config.schema.json, and the generated parts of docs/reference, from the code.
docs:
	go test ./test/docs -count=1 -run FollowsTheCode -update
