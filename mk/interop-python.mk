# Tests against NumPy, PyTorch, safetensors and dlpack.h, from conda-forge.

# A command that prints the environment's path, and installs it first if need be.
PYTHON_PREFIX := $(CURDIR)/tools/conda-prefix.sh python python=3.12 numpy=2 pytorch-cpu=2.13 safetensors=0.8 dlpack=1.3

.PHONY: interop-dlpack interop-safetensors bench-weights

interop: interop-dlpack interop-safetensors

interop-dlpack: need-cc ## Test DLPack against NumPy, PyTorch and dlpack.h
	prefix=$$($(PYTHON_PREFIX)) && TENSORMEM_PYTHON_PREFIX=$$prefix CGO_ENABLED=1 $(GO) test -count=1 -run '^TestPeer' ./interop/dlpack

interop-safetensors: ## Test checkpoints, both ways, against the official safetensors package
	prefix=$$($(PYTHON_PREFIX)) && TENSORMEM_PYTHON_PREFIX=$$prefix $(GO) test -count=1 -run '^TestPeer' ./safetensors

bench-weights: ## Time loading a 2 GiB checkpoint, beside the official package and plain reads
	@prefix=$$($(PYTHON_PREFIX)) && $(GO) run ./internal/bench/weights -python $$prefix/bin/python $(BENCHFLAGS)
