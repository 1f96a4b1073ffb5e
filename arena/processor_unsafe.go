package arena

import _ "unsafe" // for linkname

// The runtime keeps these two linkable for packages outside the standard library (go.dev/issue/67401).

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// processor numbers the processor that the goroutine was on a moment ago.
func processor() int {
	p := procPin()
	procUnpin()
	return p
}
