package main

// #include <stdlib.h>
import "C"

import "github.com/tensormem/tensormem/internal/bench/measure"

func fromMalloc(size int) measure.Case {
	return loop("malloc through cgo", func(n int) {
		for range n {
			C.free(C.malloc(C.size_t(size)))
		}
	})
}
