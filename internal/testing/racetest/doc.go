// Package racetest has no code. Its tests, which need a race build, check what the race detector sees of this library's
// memory: it must report each racy program, and none of the correct ones.
package racetest
