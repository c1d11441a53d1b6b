PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALL ?= $(BIN)/pip install --no-compile

# Modules are compiled when first imported, which is far quicker than compiling all at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test pytest lint types bench

demo: $(INSTALLED)
	$(BIN)/actstore demo --overwrite

install: $(INSTALLED)

# mypy uses one core, so the tests start beside it.
test: lint
	$(MAKE) --no-print-directory --jobs 2 types pytest

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the mapping from folders to packages, so it gets a tree of links.
types: $(INSTALLED)
	rm -rf build/typing
	mkdir -p build/typing/actstore
	cd build/typing/actstore && ln -s $(addprefix ../../../,app/* common store ingest queries) .
	MYPYPATH=build/typing $(BIN)/mypy -p actstore

bench: $(INSTALLED)
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[bench]"
	for name in aggregates throughput analyses scale workers cookbook sharing; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	@echo "Installing actstore and its dependencies into $(VENV); this takes a few minutes."
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
