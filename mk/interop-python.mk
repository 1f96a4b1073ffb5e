# NumPy, PyTorch, safetensors and dlpack.h, from conda-forge. The environment's
# name changes with the list, and its stamp is written last, so neither an old
# one nor a half-installed one is used.
PYTHON_PACKAGES := python=3.12 numpy=2 pytorch-cpu=2.13 safetensors=0.8 dlpack=1.3
PYTHON_PREFIX   := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tensormem/python-$(firstword $(shell echo $(PYTHON_PACKAGES) | cksum))

.PHONY: interop interop-dlpack interop-safetensors python-peers

interop: interop-dlpack interop-safetensors

interop-dlpack: need-cc python-peers ## Test DLPack against NumPy, PyTorch and dlpack.h
	TENSORMEM_PYTHON_PREFIX='$(PYTHON_PREFIX)' CGO_ENABLED=1 $(GO) test -count=1 -v -run '^TestPeer' ./interop/dlpack

interop-safetensors: python-peers ## Load files that Python's safetensors wrote
	TENSORMEM_PYTHON_PREFIX='$(PYTHON_PREFIX)' $(GO) -C examples/safetensors test -count=1 ./...

python-peers:
	@test -f '$(PYTHON_PREFIX)/installed' || { \
		command -v micromamba >/dev/null || { echo "micromamba is not on the PATH. Install it and try again." >&2; exit 1; }; \
		echo "installing $(PYTHON_PACKAGES), once"; \
		micromamba create --quiet --yes --prefix '$(PYTHON_PREFIX)' --override-channels --channel conda-forge $(PYTHON_PACKAGES) && \
		touch '$(PYTHON_PREFIX)/installed'; }
