//go:build !race

package ort

func noteAccess([]byte, bool) {}
