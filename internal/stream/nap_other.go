//go:build !linux

package stream

// Other systems have no sleep that is short enough.
const napTime = 0

func nap() {}
