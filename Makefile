PYTHON ?= python3
BIN := .venv/bin
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
VERSIONS ?= oldest newest

.PHONY: help venv demo test test-in-real-time test-unit test-simulation test-integration test-e2e images upgrade-test compat chaos bench lint generate lock

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "%-18s%s\n", $$1, $$2}'

venv: .venv/.installed ## Create .venv from locks/dev.txt

.venv/.installed: locks/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("jobgate needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r locks/dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/.peers-installed: locks/peers.txt .venv/.installed
	$(BIN)/pip install --quiet --no-deps -r locks/peers.txt
	touch $@

demo: venv ## Install jobgate in a throwaway cluster and run the quickstart
	@hack/sandbox.sh demo

# One cluster at a time. The other targets need none, and use the time in which the tests on a cluster wait.
# The simulation has its own clock, so it is the only one that may be held up for minutes.
test: venv ## Run the tests of every level
	$(MAKE) -j3 $(if $(filter output-sync,$(.FEATURES)),--output-sync) test-simulation test-in-real-time LAUNCHER=hack/when-idle.sh

test-in-real-time: venv
	$(MAKE) test-unit test-integration images
	$(MAKE) test-e2e

# nice, so that the integration tests, which take longer, do not wait for a core.
test-unit: venv ## Test without any server
	nice $(BIN)/pytest --durations=15 tests/unit

test-simulation: venv ## Test the controller in virtual time, with faults and without any server
	$(LAUNCHER) $(BIN)/pytest --durations=15 --timeout=1800 tests/simulation

test-integration: venv ## Test against a real API server and mongod
	PYTHONPATH=hack $(BIN)/python -m tests.suites integration

test-e2e: venv ## Test the chart on real kubelets (Linux, root)
	PYTHONPATH=hack $(BIN)/python -m tests.suites e2e

images: venv ## Fetch and build what the full sandbox needs (Linux, root)
	hack/sandbox.sh prepare

upgrade-test: venv ## Upgrade the release of stored format 1 in the middle of work (Linux, root, git history)
	$(BIN)/pytest tests/upgrade

# A misspelt set fails at once. A failed test does not stop the other parts, so one run shows all faults.
compat: venv ## Test and install on the oldest and newest versions (Linux, root); VERSIONS=oldest picks a set
	@for set in $(VERSIONS); do JOBGATE_SANDBOX_VERSIONS=$$set hack/sandbox.sh which helm >/dev/null || exit; done
	@failed=; for set in $(VERSIONS); do for tests in tests/integration tests/compat; do \
	  echo "$$tests on the $$set versions"; \
	  JOBGATE_SANDBOX=new JOBGATE_SANDBOX_VERSIONS=$$set $(BIN)/pytest $$tests || failed="$$failed $$tests ($$set)"; \
	done; done; \
	test -z "$$failed" || { echo "Failed:$$failed" >&2; exit 1; }

bench: .venv/.peers-installed ## Measure jobgate beside the built-in controllers and two task queues; ONLY="handover burst" picks measures
	PYTHONPATH=hack $(BIN)/python -m benchmarks $(ONLY)

chaos: venv ## Check the promises under real faults (Linux, root); RUNS=n FAULTS=n set its size, SEED=n its order
	PYTHONPATH=hack $(BIN)/python -m tests.chaos $(if $(SEED),--seed=$(SEED)) \
	  $(if $(RUNS),--runs=$(RUNS)) $(if $(FAULTS),--faults=$(FAULTS))

lint: venv ## Check style, types, import layers, the chart and generated files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	"$$(hack/sandbox.sh which helm)" lint --strict charts/jobgate
	$(BIN)/python hack/generate.py --check

generate: venv ## Rewrite the generated files
	$(BIN)/python hack/generate.py

lock: venv ## Bring locks/ in line with pyproject.toml
	$(COMPILE) pyproject.toml --output-file locks/runtime.txt
	$(COMPILE) pyproject.toml --group dev --constraint locks/runtime.txt --output-file locks/dev.txt
	$(COMPILE) --group peers --constraint locks/dev.txt --output-file locks/peers.txt
	! grep -n '://' locks/*.txt
