//go:build !linux

// Command weights measures loading a checkpoint, on Linux.
package main

import "log"

func main() {
	log.Fatal("this benchmark needs Linux, to empty the page cache and to read resident memory")
}
