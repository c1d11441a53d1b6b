PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALL ?= $(BIN)/pip install --no-compile

# Modules are compiled when first imported, which is far quicker than compiling all at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test pytest lint types package docs references bench

demo: $(INSTALLED)
	$(BIN)/actstore demo --overwrite

install: $(INSTALLED)

# mypy uses one core, so the tests start beside it.
test: lint
	$(MAKE) --no-print-directory --jobs 2 types pytest docs

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED) package
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=build/package $(BIN)/lint-imports --no-cache --no-logo

types: $(INSTALLED) package
	MYPYPATH=build/package $(BIN)/mypy -p actstore

# mypy and import-linter cannot follow the mapping from folders to packages, so they get links.
package:
	rm -rf build/package
	mkdir -p build/package/actstore
	cd build/package/actstore && ln -s $(addprefix ../../../,app/* common store ingest queries) .

# The manual as a site, in build/site. Any warning fails it, such as that of a broken link.
docs: $(INSTALLED)
	rm -rf build/site build/doctrees
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site --doctree-dir build/doctrees . build/site
	cp build/site/README.html build/site/index.html

# Writes docs/api.md and docs/cli.md from the docstrings and the commands' help.
references: $(INSTALLED)
	$(BIN)/python docs/site/references.py

bench: $(INSTALLED)
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[bench]"
	for name in aggregates expressions throughput analyses probes sparse_layers scale workers cookbook sharing; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing actstore and its dependencies into $(VENV); this takes a few minutes."
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
