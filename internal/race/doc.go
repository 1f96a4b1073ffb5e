// Package race talks to the race detector, and compiles to nothing without it.
package race
