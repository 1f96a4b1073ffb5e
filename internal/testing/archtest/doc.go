// Package archtest tests what the module's packages import, and what a program that uses them links.
package archtest
