SOAK_OPERATIONS ?= 10000000

.PHONY: soak soak-scaling

soak: ## Run SOAK_OPERATIONS mixed operations on 64 goroutines, a fifth as many under a tight limit, then soak-scaling
	$(GO) test -count 1 -timeout 0 -v -run '^TestSoak' ./internal/testing/soak -operations $(SOAK_OPERATIONS)
	@$(MAKE) --no-print-directory soak-scaling

soak-scaling: ## Check the time per operation with ten times the buffers or queued transfers
	$(GO) test -run '^$$' -bench Scaling -benchtime 1x ./internal/testing/soak
