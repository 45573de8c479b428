RECIPE_TOOLS := $(TOOLS)/recipes-extra
# Each test is a host of its own that mostly waits, so many can run at once.
RECIPE_TEST = PATH="$$PATH:/usr/sbin" SPOT_AGENT_BINARY='$(abspath bin/spot-agent)' go test -tags recipes -count=1 -v
TEST_ALL += test-recipes
SETUP += setup-recipes

.PHONY: setup-recipes test-recipes setup-recipes-extra test-recipes-extra

setup-recipes:
	scripts/debian-tools.sh nginx-light haproxy redis-server postgresql-15 python3 procps sqlite3 parallel lammps

test-recipes: setup-recipes build
	$(RECIPE_TEST) -parallel 6 -skip '^TestExtra' ./test/recipes $(RECIPE_FLAGS)

# These take minutes to fetch and build, so test-all leaves them out.
setup-recipes-extra:
	scripts/debian-tools.sh redis-server munge slurmctld slurmd slurm-client lammps
	scripts/conda-tools.sh '$(RECIPE_TOOLS)' python=3.12 pytorch-cpu=2.13.0 pytorch-lightning=2.6.6 \
		torchdata=0.11.0 transformers=5.17.0 accelerate=1.13.0 celery=5.6.3 redis-py=7.4.0 nomad=1.11.3
	GOBIN='$(RECIPE_TOOLS)/bin' go install github.com/buildkite/agent/v3@v3.137.2
	ln -sf agent '$(RECIPE_TOOLS)/bin/buildkite-agent'

test-recipes-extra: setup-recipes-extra build
	export PATH="$$PATH:$(RECIPE_TOOLS)/bin" RECIPE_PYTHON='$(RECIPE_TOOLS)/bin/python'; \
		$(RECIPE_TEST) -run '^TestExtra' ./test/recipes $(RECIPE_FLAGS)
