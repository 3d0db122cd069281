PYTHON ?= python3
# PyPI's torch for Linux brings gigabytes of CUDA, so without a GPU it comes from PyTorch's index.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo yes)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
TORCH_CPU := $(shell grep '^torch==' constraints.txt)+cpu

# vLLM pins its own torch and much else, so the tested versions hold only without it.
ifeq ($(GPU),yes)
install = $(PIP) -e '.[gpu$(if $(1),$(comma)$(1))]'
else
install = $(PIP) -c constraints.txt -e '.$(if $(1),[$(1)])'
endif
comma := ,

.PHONY: demo test test-vllm rehearse lint install trainers

demo: .venv/installed
	$(BIN)/winnow run examples/problems.jsonl --config examples/demo.toml --out runs/demo
	$(BIN)/winnow export runs/demo --format sft --out runs/demo-sft.jsonl
	$(BIN)/winnow export runs/demo --format dpo --out runs/demo-dpo.jsonl
	@echo "The first solution that was kept:"
	@head -n 1 runs/demo-sft.jsonl
	@echo "To read every sample beside its verdict: $(BIN)/winnow view runs/demo"

# On a GPU the tests run one at a time, as engines size themselves by its free memory.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest $(if $(GPU),,--numprocesses 2 --dist loadfile) $(TESTS)

# The tests marked vllm, on vLLM's CPU build. With a GPU, `make test` has run them already.
test-vllm: .venv-vllm/made
	OMP_NUM_THREADS=1 VLLM_CPU_OMP_THREADS_BIND=nobind .venv-vllm/bin/python -m pytest \
		-m 'vllm and not gpu' --numprocesses 2 --dist loadfile $(TESTS)

# Other trainers, without their dependencies. The tests against their code skip without this.
trainers: .venv-trainers/made

# The steps of bench/gpu.py, at toy sizes on a CPU.
rehearse: .venv/installed-dev
	rm -rf runs/rehearsal
	$(BIN)/python bench/gpu.py --rehearse --out runs/rehearsal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/made:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip
ifeq ($(GPU)$(shell uname -s),Linux)
	$(PIP) '$(TORCH_CPU)' 2>/dev/null || $(PIP) '$(TORCH_CPU)' --index-url $(TORCH_CPU_INDEX)
endif
	touch $@

.venv/installed: .venv/made pyproject.toml constraints.txt
	$(call install,)
	touch $@

.venv/installed-dev: .venv/made pyproject.toml constraints.txt
	$(call install,dev)
	touch $@ .venv/installed

.venv-vllm/made: .venv/installed-dev .ci/vllm_env.py
	$(BIN)/python .ci/vllm_env.py .venv-vllm
	touch $@

.venv-trainers/made: .venv/made .ci/trainers.txt
	rm -rf .venv-trainers
	$(PIP) --no-deps --no-compile --target .venv-trainers --requirement .ci/trainers.txt
	touch $@
