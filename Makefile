PYTHON ?= python3
BIN := .venv/bin

FLOORS := .venv/floors
WHEEL = dist/allsvm-*.whl

.PHONY: demo wheel test test-wheel test-floors campaign lint

demo: .venv/installed
	$(BIN)/allsvm train examples/vehicle.csv -c 100 -g 0.03 -o vehicle.allsvm

# With the newest Numba, and time enough to compile for every level of processor.
wheel: | $(BIN)/python
	rm -f $(WHEEL)
	$(PYTHON) -m venv --clear .venv/empty
	ALLSVM_BUILD_SECONDS=1800 .venv/empty/bin/pip wheel --quiet --no-deps --wheel-dir dist .

test: .venv/installed-for-tests
	$(BIN)/python -m pytest -q -n 2

test-wheel: wheel
	PYTHON=$(PYTHON) tests/installed/run $(WHEEL)

# The same tests on the oldest version of each package that pyproject.toml allows. The wheel's
# machine code is then that of another Numba.
test-floors: wheel $(FLOORS)/installed
	$(FLOORS)/bin/python -m pip install --quiet --no-deps --force-reinstall $(WHEEL)
	$(FLOORS)/bin/allsvm warmup
	$(FLOORS)/bin/python -m pytest -q -n 2

# Ill-behaved problems, each judged from the fitted model. SEED picks others.
campaign: .venv/installed-for-tests
	$(BIN)/python tests/campaign.py $(or $(SEED),0) 1000

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

# Each "name[extras]>=version" becomes "name==version".
$(FLOORS)/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear $(FLOORS)
	grep -o '"[^"]*>=[^"]*"' pyproject.toml \
		| sed -nE 's/"([A-Za-z0-9_.-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' > $(FLOORS)/floors.txt
	ALLSVM_BUILD_SECONDS=0 $(FLOORS)/bin/python -m pip install --quiet \
		--constraint $(FLOORS)/floors.txt ".[test,torch]"
	touch $@
