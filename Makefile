# The tests need both frameworks, which only Python 3.11 and 3.12 have. constraints.txt was resolved on 3.11.
PYTHON ?= $(shell for name in python3.11 python3.12 python3; do $$name -c '' 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
# The Poplar SDK's Python, for test-graphcore.
PYTHON38 ?= python3.8
# The lowest versions have wheels for the oldest Python, so test-lowest runs on that.
PYTHON310 ?= python3.10
BIN = $(VENV)/bin
PINS = $(shell $(PYTHON) -c 'import sys; print("-c constraints.txt" if sys.version_info[:2] == (3, 11) else "")')
INSTALL = $(BIN)/python -m pip install --quiet
PARALLEL = -q -n 2 --dist loadfile --no-loadscope-reorder

# Tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-keras lint test-seeds test-faults test-models test-pytorch test-installs test-lowest test-mindformers test-graphcore benchmark clean

# A word-overlap baseline stands in for the device, so the demo needs no model and no extra.
demo: $(VENV)/base
	$(BIN)/squad-data export synthetic:count=200,unanswerable=0.1,wrong_offsets=0.1 --out demo/inputs --overwrite
	$(BIN)/python examples/word_overlap.py demo/inputs demo/results
	$(BIN)/squad-data score demo/inputs demo/results --report demo/report.html --overwrite

test: $(VENV)/dev
	$(BIN)/python -m pytest $(PARALLEL)

# keras-hub holds the environment at Keras 3.15, so 3.16 is laid over it for the tests that do without keras-hub.
test-keras: $(VENV)/dev
	$(INSTALL) --upgrade --no-deps --target $(VENV)/keras-3.16 'keras==3.16.0'
	PYTHONPATH=$(abspath $(VENV))/keras-3.16 $(BIN)/python -m pytest $(PARALLEL) tests/squad_data/test_module.py \
		$(addprefix tests/squad_data/keras/test_,loss.py callback.py training.py)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# To repeat a run, give the seed that it printed: make test-seeds SEED=123
test-seeds: $(VENV)/dev
	$(BIN)/python -m pytest $(PARALLEL) -p tests.fresh_seeds --seed $(or $(SEED),$(shell $(PYTHON) -c 'import random; print(random.getrandbits(32))'))

test-faults: $(VENV)/dev
	$(BIN)/python -m pytest -q -n 2 -m slow tests/faults

test-models: $(VENV)/dev
	$(BIN)/python -m pytest -q -m slow tests/squad_data/checkpoints tests/squad_data/inference tests/squad_data/keras tests/test_docs.py

test-pytorch: $(VENV)/dev $(VENV)-torch/installed
	TORCH_PYTHON=$(abspath $(VENV))-torch/bin/python $(BIN)/python -m pytest -q -m slow tests/slow/test_pytorch_rows.py tests/slow/test_pytorch_export.py \
		tests/squad_data/checkpoints/test_deberta.py tests/squad_data/keras/test_saving.py tests/squad_data/keras/test_recipe.py \
		tests/squad_data/keras/test_fine_tuning.py::test_packed_training_follows_pytorch_on_plain_rows_step_by_step \
		tests/squad_data/inference/test_real_answers.py::test_the_call_gives_the_results_of_the_pipeline

test-installs: $(VENV)/dev
	$(BIN)/python -m pytest -q -m slow tests/slow/test_installs.py

test-lowest: $(VENV)-lowest/installed
	$(VENV)-lowest/bin/python -m pytest $(PARALLEL) -p tests.missing_extras tests/bridge tests/commands tests/squad_data

test-mindformers: $(VENV)/dev $(VENV)-mindformers/installed $(VENV)-mindformers2/installed
	MINDFORMERS_PYTHON=$(abspath $(VENV))-mindformers/bin/python MINDFORMERS2_PYTHON=$(abspath $(VENV))-mindformers2/bin/python \
		$(BIN)/python -m pytest -q -m slow tests/slow/test_mindformers.py

test-graphcore: $(VENV)/dev $(VENV)-graphcore/installed
	GRAPHCORE_PYTHON=$(abspath $(VENV))-graphcore/bin/python $(BIN)/python -m pytest -q -m slow tests/slow/test_graphcore.py

# For example: make benchmark OPTIONS='--data ~/squad-files --only answering'
benchmark: $(VENV)/dev $(VENV)-torch/installed $(VENV)-mindformers/installed
	TORCH_PYTHON=$(abspath $(VENV))-torch/bin/python MINDFORMERS_PYTHON=$(abspath $(VENV))-mindformers/bin/python \
		$(BIN)/python -m benchmarks $(OPTIONS)

clean:
	rm -rf $(VENV) $(VENV)-mindformers $(VENV)-mindformers2 $(VENV)-graphcore $(VENV)-torch $(VENV)-lowest demo build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) $(PINS) -e .
	touch $@

$(VENV)/dev: setup.cfg constraints.txt | $(BIN)/python
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' || \
		{ echo "The tests need Python 3.11 or 3.12, for Keras and MindSpore: make clean test PYTHON=/path/to/python"; exit 1; }
	$(INSTALL) $(PINS) -e '.[dev]'
	touch $@

# Pins each package that setup.cfg bounds only from below to that bound.
build/lowest.txt: setup.cfg
	mkdir -p $(@D)
	sed -n 's/^ *\([A-Za-z0-9_-]*\)>=\([0-9.]*\)$$/\1==\2/p' $< > $@

# The newest sentencepiece does not import with the lowest protobuf.
$(VENV)-lowest/installed: build/lowest.txt
	$(PYTHON310) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet -c $< -e '.[onnx,dask]' \
		hypothesis kaldi-native-io openpyxl pytest pytest-xdist scikit-learn sentencepiece==0.2.0
	touch $@

$(VENV)-mindformers/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet mindformers==1.6.0
	touch $@

# MindFormers 2.1 asks for MindSpore 2.11, but its data loader runs on 2.10, so its requirements are named here.
$(VENV)-mindformers2/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'mindspore==2.10.*' 'numpy==1.26.*' 'pyarrow==23.*' 'datasets==5.*' 'transformers==5.*' \
		sentencepiece ftfy jieba rouge_chinese opencv-python-headless tiktoken jinja2 setproctitle tensorboardX deprecated
	$(@D)/bin/python -m pip install --quiet --no-deps mindformers==2.1.0 mindpet==1.0.4
	touch $@

# PyTorch is a peer for slow tests and benchmarks. transformers 5.2 is the last with a question-answering pipeline.
# That is older than this package asks for, so it is installed last. It cannot import the newer one's kernels.
$(VENV)-torch/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet torch==2.13.0 accelerate sentencepiece onnx grain -e .
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts 'transformers==5.2.*'
	$(@D)/bin/python -m pip uninstall --quiet --yes kernels
	touch $@

$(VENV)-graphcore/installed:
	@$(PYTHON38) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 8))' || \
		{ echo "Name a Python 3.8, such as conda-forge's: make test-graphcore PYTHON38=/path/to/python"; exit 1; }
	$(PYTHON38) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet tensorflow-cpu==2.6.5
	touch $@
