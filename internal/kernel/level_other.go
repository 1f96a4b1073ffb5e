//go:build !amd64 || purego

package kernel

func vectorLevels() []*level { return nil }

func fence() {}

func prefetchRows(*byte, int, int, int) {}
