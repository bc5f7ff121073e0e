PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: install run test test-gpu gpu-check bench bench-recall lint format

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
# PyPI's torch for Linux is a CUDA build of several GB, so a machine with no GPU looks for the CPU build:
# in pip's own sources, then in PyTorch's index.
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(BIN)/pip install -q --no-deps $(TORCH)+cpu 2>/dev/null \
		|| $(BIN)/pip install -q --no-deps --index-url https://download.pytorch.org/whl/cpu $(TORCH) \
		|| echo "Found no CPU build of torch; taking the default one."; \
	fi
	$(BIN)/pip install -q $(TORCH) -e ".[dev]"
	touch $@

run: install
	$(BIN)/agentir run --out runs/demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'There is no CUDA GPU.'"
	$(BIN)/pytest tests/test_gpu.py

# Both sides run a random model of Qwen3-Embedding-0.6B's shape, so nothing is downloaded.
gpu-check: test-gpu
	$(BIN)/python benchmarks/speed.py --small encode train

# On a CPU this needs AGENTIR_DATA.
bench: install
	$(BIN)/python benchmarks/speed.py

# The table of docs/results.md. It needs AGENTIR_DATA, and keeps its vectors and runs for next time.
bench-recall: install
	$(BIN)/python benchmarks/six_sets.py runs/six-sets

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
