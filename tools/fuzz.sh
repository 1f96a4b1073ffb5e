#!/bin/sh
# Usage: fuzz.sh TIME PACKAGE...
# Runs each fuzz target in the packages for TIME. `go test` takes one at a time.
set -eu

go=${GO:-go}
time=$1
shift

listing=$("$go" test -list '^Fuzz' "$@") || {
	echo "$listing" >&2
	exit 1
}
# A package's targets come before the line that names it.
targets=$(echo "$listing" | awk '
	/^Fuzz/ { names[n++] = $1 }
	/^ok/   { for (i = 0; i < n; i++) print $2 ":" names[i]; n = 0 }')
if [ -z "$targets" ]; then
	echo "no fuzz targets in $*" >&2
	exit 1
fi

# By default each new input is minimised for up to a minute, during which a slow target tries nothing else.
failed=
for target in $targets; do
	echo "fuzz $target for $time"
	"$go" test -run '^$' -fuzz "^${target#*:}\$" -fuzztime "$time" -fuzzminimizetime 50x "${target%:*}" || failed="$failed $target"
done
if [ -n "$failed" ]; then
	echo "failed:$failed" >&2
	exit 1
fi
