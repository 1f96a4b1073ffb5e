.PHONY: bench-queue

bench-queue: need-cc ## Time queueing a small pinned upload against a do-nothing driver
	CGO_ENABLED=0 $(GO) test -run '^$$' -bench QueueUpload -benchtime 201x ./internal/bare/noop $(BENCHFLAGS)
