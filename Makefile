PYTHON ?= python3

# The tests that compile little and start few processes.
QUICK = tests/io tests/sem/syntax tests/sem/model tests/analysis/measures tests/analysis/reports \
	tests/study/spec/test_study_file.py tests/study/spec/test_study_input.py \
	tests/populations/test_populations.py tests/populations/test_generators.py tests/cli/test_oversize_models.py \
	tests/methods/test_published.py

.PHONY: demo test test-long bytecode check lint

demo: .venv/installed
	.venv/bin/simstudy run quickstart

test: bytecode
	.venv-dev/bin/pytest --numprocesses 2 --dist loadfile -m 'not long'

test-long: bytecode
	.venv-dev/bin/pytest --numprocesses 2 --dist loadfile -m long

# The tests start hundreds of processes, and each would compile the source where Python is told to keep no bytecode.
bytecode: .venv-dev/installed
	.venv-dev/bin/python -m compileall -q simstudy methods analysis

check: lint
	.venv-dev/bin/pytest --numprocesses 2 --dist loadfile $(QUICK)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
