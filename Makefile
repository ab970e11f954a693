PYTHON ?= python3.14
BIN := .venv/bin
DATA ?= physionet2019
EVENTS ?= mimic-iii-demo,mimic-iv-demo,eicu-demo
EXTERNAL ?= eicu-demo

.PHONY: run read test test-jax quick check lab bench model lock publish check-published

run: .venv/ready
	$(BIN)/python run_all.py

read: .venv/ready
	$(BIN)/sepsis report

test: .venv/ready
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-jax: .venv/ready
	$(BIN)/python -m pytest -m jax

quick: .venv/ready
	$(BIN)/python -m pytest -m "not (slow or published or gpu or jax)"

check: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lab: .venv/ready
	$(BIN)/jupyter lab notebooks

bench: .venv/ready
	$(BIN)/python -m tests.benchmarks.fits --data $(DATA)
	$(BIN)/python -m tests.benchmarks.networks
	$(BIN)/python -m tests.benchmarks --data $(DATA)

model: .venv/ready
	$(BIN)/sepsis train $(DATA) --out sepsislib/models/bedside_model

publish: .venv/ready
	$(BIN)/sepsis run --data $(DATA) --events $(EVENTS) --external $(EXTERNAL) --profile standard --out reports/published
	$(MAKE) check-published

check-published: .venv/ready
	$(BIN)/python -m pytest -m published

lock: .venv/ready
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra gpu --universal --python-version 3.14 \
		--no-header --no-annotate --quiet --output-file constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
