// Package fuzz holds the fuzz targets, and no API. Each drives the public packages and compares them with a slow,
// obvious model.
//
// `go test` runs the seeds: those that each target adds, and past failures in testdata/fuzz. `make fuzz` runs every
// target for FUZZTIME.
package fuzz
