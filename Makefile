PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --constraint envs/constraints.txt
# Without bytecode every worker starts seconds later. This is quicker than pip's own compiling.
COMPILE = $(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests?/' $(VENV)/lib workflow || true

.PHONY: docs test-site notebooks pictures install-vtk study test test-newest test-slurm lint test-cupy gpu-check hardware-check benchmark benchmark-describe benchmark-models benchmark-few benchmark-scans benchmark-solvers install

study: install ## run the quick study; ARGS="..." goes to `mkscale run`
	@$(BIN)/mkscale run $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(ARGS)

# The newest Python on the PATH or in pyenv. A name that does not run is passed over.
NEWEST_PYTHON ?= $(shell for python in $(PYTHON) $(addprefix python3.,12 13 14 15) \
	$(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1*/bin/python3); do \
	$$python -c 'import sys; print(sys.hexversion, sys.executable)' 2> /dev/null; \
	done | sort -n | tail -n 1 | cut -d ' ' -f 2-)
UV = $(or $(wildcard $(BIN)/uv),$(shell command -v uv))
install_into = $(if $(UV),$(UV) pip install --python $1,$1/bin/pip install --no-compile) --quiet
NEWEST_TESTS = $(addprefix tests/, \
	$(patsubst %,io/test_%.py,axes formats geometry maps tiff_pages unwritten) \
	cli/test_predict_maps.py model/test_model_file.py \
	cli/test_commands.py::test_init_then_run_shows_progress_and_a_short_summary)

# Bytecode is written as modules are first used, which is quicker than compiling all or none.
test-newest: ## the readers, maps, models and one study, on the newest Python and packages
	"$(NEWEST_PYTHON)" -m venv --clear $(if $(UV),--without-pip) $(VENV)-newest
	$(call install_into,$(VENV)-newest) --editable '.[test,vtk]'
	PYTHONDONTWRITEBYTECODE= $(VENV)-newest/bin/python -m pytest -p no:cacheprovider \
		$(NEWEST_TESTS) $(ARGS)

test-slurm: install ## needs root, and the Debian packages in tests/cluster/packages.txt
	tests/cluster/with-slurm $(BIN)/python -m pytest tests/cluster/test_slurm.py $(ARGS)

# CuPy gets an environment of its own, since the other tests need one without it.
test-cupy: ## with the real CuPy and 3 GB of CUDA's libraries; it needs no GPU
	test -x $(VENV)-cupy/bin/pip || $(PYTHON) -m venv $(VENV)-cupy
	$(call install_into,$(VENV)-cupy) --constraint envs/constraints.txt \
		--requirement tests/gpu/requirements.txt
	PYTHONDONTWRITEBYTECODE= $(VENV)-cupy/bin/python -m pytest --noconftest -p no:cacheprovider \
		tests/gpu/real_cupy.py $(ARGS)

lint: $(VENV)/lint-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/Snakefile workflow/rules
	$(BIN)/snakemake --lint

docs: $(VENV)/docs-installed ## the manual, as docs/_build/html/index.html; it runs the gallery
	$(BIN)/python docs/generate.py
	rm -rf docs/_build
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . docs/_build/html
	@echo "Open docs/_build/html/index.html."

test-site: docs ## reads it in Chromium
	$(BIN)/python -m pytest tests/docs/built_site.py $(ARGS)

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
notebooks: $(VENV)/docs-installed ## overwrites those of the gallery with its scripts
	$(BIN)/jupytext --quiet --to ipynb --update --update-metadata '$(KERNEL)' docs/gallery/*.py

pictures: install ## redraws those of the concepts and the gallery
	$(BIN)/python docs/pictures.py

gpu-check: install ## needs a GPU and CuPy; see docs/gpus.md
	$(BIN)/python tests/gpu/check.py $(ARGS)

# It installs nothing, so that it runs on a node without a network.
hardware-check: ## checks any GPU and measures the speed, in under 8 minutes
	$(or $(wildcard $(BIN)/python),$(PYTHON)) tests/benchmarks/hardware.py $(ARGS)

benchmark: install
	$(BIN)/python tests/benchmarks/speed.py $(ARGS)

benchmark-describe: install
	$(BIN)/python tests/benchmarks/describe.py $(ARGS)

benchmark-models: install
	$(BIN)/python tests/benchmarks/models.py $(ARGS)

benchmark-few: install
	$(BIN)/python tests/benchmarks/few_samples.py $(ARGS)

benchmark-scans: install
	$(BIN)/python tests/benchmarks/scans.py $(ARGS)

benchmark-solvers: install
	$(BIN)/python tests/benchmarks/solvers.py $(ARGS)

install: $(VENV)/installed

install-vtk: install ## for .vti files; without it, their tests are skipped
	$(INSTALL) --editable '.[vtk]'

$(VENV)/installed: pyproject.toml envs/constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mkscale needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	@echo "Installing mkscale into $(VENV); this takes a minute or two."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable '.[pymks,test]' || { \
		echo "That failed. Trying without PyMKS, whose cells will then be skipped."; \
		$(INSTALL) --editable '.[test]'; }
	@$(COMPILE)
	@touch $@

$(VENV)/lint-installed: $(VENV)/installed
	$(INSTALL) --editable '.[lint]'
	@touch $@

$(VENV)/docs-installed: $(VENV)/installed
	$(INSTALL) --editable '.[docs]'
	@touch $@
