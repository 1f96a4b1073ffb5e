// Command narrow must not compile: it shares types built on 8- and 16-bit integers without saying what they are.
package main

import "github.com/tensormem/tensormem/view"

type (
	half       uint16
	signedHalf int16
	fp8        uint8
	signedFP8  int8
)

func main() {
	_, _ = view.Of([]half{})
	_, _ = view.Of([]signedHalf{})
	_, _ = view.Of([]fp8{})
	_, _ = view.Of([]signedFP8{})
}
