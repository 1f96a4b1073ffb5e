// Package arrowtest tests package arrowmem against arrow-go. It is a module of its own, so that no user of arrowmem is
// tied to a version of Arrow.
package arrowtest
