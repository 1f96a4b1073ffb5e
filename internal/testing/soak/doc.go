// Package soak has only tests: a long mixed workload and one under a tight limit, under which nothing may grow, and benchmarks
// of how the time per operation scales. `go test` runs a short soak, and `make soak` the full one and the benchmarks.
package soak
