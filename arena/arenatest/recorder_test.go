package arenatest_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// recorder is a test whose failures are collected.
type recorder struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (r *recorder) Error(args ...any)                 { r.failures = append(r.failures, fmt.Sprint(args...)) }
func (r *recorder) Errorf(format string, args ...any) { r.Error(fmt.Sprintf(format, args...)) }
func (r *recorder) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// failures runs a test and its cleanups, and returns what it reported.
func failures(t *testing.T, test func(tb testing.TB)) string {
	r := &recorder{TB: t}
	var group sync.WaitGroup
	group.Go(func() { test(r) })
	group.Wait()
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return strings.Join(r.failures, "\n")
}
