# To add a program to the kit, append a phony target to GPU_KIT_EXTRAS that writes
# an executable into $(GPU_KIT)/extra, built with $(GPU_KIT_GO). The kit runs each
# one with no arguments, and fails if it does.

GPU_KIT      := $(CURDIR)/dist/gpu-kit
GPU_KIT_ARCH ?= amd64
GPU_KIT_GO    = CGO_ENABLED=0 GOOS=linux GOARCH=$(GPU_KIT_ARCH) GOFLAGS='-trimpath -ldflags=-s' $(GO)

.PHONY: gpu-kit

gpu-kit: ## Write dist/gpu-kit, which checks the library on a Linux GPU machine
	rm -rf $(GPU_KIT)
	mkdir -p $(GPU_KIT)/bin $(GPU_KIT)/extra
	$(if $(GPU_KIT_EXTRAS),$(MAKE) $(GPU_KIT_EXTRAS))
