//go:build !amd64 || purego

package hostcopy

func vectorLevels() []*level { return nil }

func storeFence() {}

func prefetch(*byte, int, int) {}
