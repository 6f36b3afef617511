PYTHON ?= python3
BIN := .venv/bin
TRAIN := .venv-train/bin
SPEECH ?= server/paraserve/bundled/clips
EXPORTS := $(patsubst %,build/models/%/tokens.txt,large large-streaming large-sense-voice)
CHECKPOINTS := $(patsubst %,build/models/%/model.safetensors,large-parakeet large-wav2vec2)
# Only its weights are used, and its own dependencies would bring PyTorch.
SILERO = $(BIN)/pip install --quiet --no-deps silero-vad==6.3

.PHONY: demo test fuzz lint proto models gpu-check

demo: .venv/.user
	$(BIN)/python examples/demo.py

test: .venv/.dev .venv-riva/.installed
	$(BIN)/pytest -ra -n 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

# The parsers' cost bounds, on many new inputs each time.
fuzz: .venv/.dev
	HYPOTHESIS_PROFILE=fuzz $(BIN)/pytest -n 2 --timeout 0 tests/test_costs.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=server --pyi_out=server \
		--grpc_python_out=server proto/paraserve/v1/*.proto

# Full-size models with seeded random weights, for the benchmarks.
models: $(EXPORTS) $(CHECKPOINTS) build/models/large-punctuation/tokens.json

# With both environments installed, this needs no network. Without a GPU it stops at its first line.
gpu-check: .venv/.dev
	$(BIN)/paraserve check demo --device cuda
	$(MAKE) .venv-train/.installed
	$(MAKE) --jobs 3 $(EXPORTS) $(CHECKPOINTS)
	$(BIN)/pytest --cuda -m cuda
	$(BIN)/python bench/gpu.py $(SPEECH)

# Parakeet as sherpa-onnx takes it, for `bench/files.py parakeet`.
build/models/parakeet-peer/tokens.txt: | .venv-train/.installed
	$(TRAIN)/python models/parakeet_peer.py $(@D)

build/models/%/tokens.txt: | .venv-train/.installed
	PYTHONPATH=server $(TRAIN)/python models/generate.py build/models $* --speech $(SPEECH)

build/models/%/model.safetensors: | .venv/.dev
	$(BIN)/python models/large_checkpoints.py build/models $*

build/models/large-punctuation/tokens.json: | .venv-train/.installed
	$(TRAIN)/python models/punctuation.py build/models large-punctuation

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.user: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(SILERO)
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(SILERO)
	touch $@ .venv/.user

# Its pins and its copy of gRPC's health messages clash with ours.
.venv-riva/.installed:
	$(PYTHON) -m venv .venv-riva
	.venv-riva/bin/pip install --quiet --no-compile nvidia-riva-client==2.28.0
	touch $@

# It brings its own onnxruntime, which would overwrite ours.
.venv-pipecat/.installed:
	$(PYTHON) -m venv .venv-pipecat
	.venv-pipecat/bin/pip install --quiet --no-compile 'pipecat-ai[openai]==1.15.0'
	touch $@

# The last ONNX Runtime for CUDA 12, which the tests on a mock GPU also try.
build/old-runtime/onnxruntime: | .venv/.dev
	$(BIN)/pip install --quiet --no-compile --no-deps --target build/old-runtime onnxruntime-gpu==1.26.0

.venv-train/.installed: models/requirements.txt
	$(PYTHON) -m venv .venv-train
	$(TRAIN)/pip install --quiet --requirement models/requirements.txt
	touch $@
