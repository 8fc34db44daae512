PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lab lint docs bench

.venv/.base: pyproject.toml
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 10) else \
	"netmon needs Python 3.10 or later: name one, as in make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv/.lab: .venv/.dev
	@echo "Installing PyTorch. The first time, that is a download of about 3 GB."
	$(BIN)/python -m pip install --quiet --editable '.[dev,lab]'
	touch $@

# A collector, and an agent on this machine's own devices. Ctrl-C stops both.
run: .venv/.base
	@$(BIN)/netmon serve & collector=$$!; trap 'kill $$collector 2>/dev/null; wait' EXIT; trap : INT TERM; \
	sleep 2; kill -0 $$collector 2>/dev/null && $(BIN)/netmon-agent run

demo: .venv/.base
	$(BIN)/netmon demo

# Needs no root, no system package and no PyTorch.
test: .venv/.dev
	$(BIN)/pytest -q -m 'not lab' -n 2 --dist loadfile

# All the other tests. .ci/run installs what they need.
lab: .venv/.lab
	$(BIN)/pytest -q -m 'lab and not timed' -n 2 --dist loadfile
	$(BIN)/pytest -q -m timed

# The dashboards' generator needs Grafana's SDK, which Python 3.10 cannot install.
TYPED = $(shell $(BIN)/python -c 'import grafana_foundation_sdk' 2>/dev/null || echo -p netmon -p netmon_agent)

lint: .venv/.lab
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(TYPED)
	$(BIN)/lint-imports

# Rewrites the generated parts of docs/settings.md, docs/api.md and docs/metrics.md.
docs: .venv/.dev
	$(BIN)/python -m docs.generator

SAMPLES := $(or $(NETMON_SAMPLES),../shared/samples)

bench: .venv/.lab
	$(BIN)/python -m benchmarks.agent_cost $(SAMPLES)/sysfs/gpud-h100
	$(BIN)/python -m benchmarks.check_time $(SAMPLES)/sysfs/gpud-h100
	$(BIN)/python -m benchmarks.collector_load --nodes 1024 --subnets 1 --sweep-seconds 5 --gpus 0
	$(BIN)/python -m benchmarks.collector_load --nodes 4096 --subnets 1 --sweep-seconds 30 --stalled 1
	$(BIN)/python -m benchmarks.collector_load --nodes 16384 --subnets 4 --interval 10 --sweep-seconds 30 --gpus 0
	$(BIN)/python -m benchmarks.collector_load --nodes 16384 --subnets 4 --interval 10 --sweep-seconds 30
	$(BIN)/python -m benchmarks.collector_load --nodes 1024 --subnets 1 --sweep-seconds 5 --chores
	$(BIN)/python -m benchmarks.metrics_time 1024
	$(BIN)/python -m benchmarks.history_time
	$(BIN)/python -m benchmarks.map_time
	$(BIN)/python -m benchmarks.console_load
	$(BIN)/python -m benchmarks.diagnosis_time
	$(BIN)/python -m benchmarks.diagnosis_score --first-seed 30000
	$(BIN)/python -m benchmarks.busy_score --first-seed 30000
	$(BIN)/python -m benchmarks.recorded_score $(SAMPLES)/../cases/congestion/*.tar.xz
	$(BIN)/python -m benchmarks.large_fabric
	$(BIN)/python -m benchmarks.cable_load
	$(BIN)/python -m benchmarks.why_time
	$(BIN)/python -m benchmarks.prometheus_import
	$(BIN)/python -m benchmarks.prometheus_score --first-seed 40000
	$(BIN)/python -m benchmarks.trace_cost
	$(BIN)/python -m benchmarks.sweep
	-$(BIN)/python -m benchmarks.random_days --first-seed 60000
	$(BIN)/python -m benchmarks.agent_cost $(SAMPLES)/sysfs/gpud-h100 --soak 10000
