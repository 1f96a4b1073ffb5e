// Command build writes the stand-in for libcuda.so.1 into a folder, and prints its path.
//
//	go run ./internal/testing/standin/build DIR [cuda13|cuda12.8|nobatch|noop]
package main

import (
	"fmt"
	"os"

	"github.com/tensormem/tensormem/internal/testing/standin"
)

func main() {
	args := os.Args[1:]
	if len(args) == 1 {
		args = append(args, string(standin.CUDA13))
	}
	if len(args) != 2 || args[0] == "" || args[0][0] == '-' {
		fmt.Fprintln(os.Stderr, "usage: build DIR [cuda13|cuda12.8|nobatch|noop]")
		os.Exit(2)
	}
	path, err := standin.Build(args[0], standin.Variant(args[1]))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(path)
}
