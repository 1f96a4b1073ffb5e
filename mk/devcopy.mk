.PHONY: ptx-check

ptx-check: ## Check that the GPU kernels' PTX is current, and assembles for old and new cards
	GO=$(GO) tools/ptx.sh check
