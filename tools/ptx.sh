#!/bin/sh
# Usage: ptx.sh write|check
# write compiles the GPU kernels to internal/devcopy/kernels.ptx. check fails
# unless that file is current, and assembles for old and new cards without
# using local memory.
set -eu
cd "$(dirname "$0")/.."

mode=${1:-}
if [ "$mode" != write ] && [ "$mode" != check ]; then
	echo "usage: ptx.sh write|check" >&2
	exit 2
fi
ptx=internal/devcopy/kernels.ptx
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# CUDA 13 no longer compiles for Maxwell, and 12.0 does not know Blackwell.
old=$(tools/conda-prefix.sh nvrtc-12.0 cuda-nvcc-tools=12.0.76 cuda-nvrtc=12.0.76)
${GO:-go} run ./internal/devcopy/gen "$old/lib/libnvrtc.so.12" internal/devcopy/cuda/kernels.cu >"$work/ptx"
if [ "$mode" = write ]; then
	cp "$work/ptx" $ptx
	exit
fi
if ! cmp -s "$work/ptx" $ptx; then
	echo "ptx: $ptx is out of date. Run make generate." >&2
	exit 1
fi

assemble() {
	prefix=$1
	shift
	for card in "$@"; do
		echo "assembling for $card"
		# Cards that hold fewer blocks than a kernel asks for ignore the request, with a warning.
		if ! "$prefix/bin/ptxas" --gpu-name "$card" --warn-on-local-memory-usage --output-file "$work/cubin" $ptx 2>"$work/log" ||
			grep -qv 'minnctapersm will be ignored' "$work/log"; then
			cat "$work/log" >&2
			exit 1
		fi
	done
}
new=$(tools/conda-prefix.sh nvrtc-13.2 cuda-nvcc-tools=13.2)
assemble "$old" sm_50 sm_61 sm_70 sm_86
assemble "$new" sm_75 sm_80 sm_89 sm_90 sm_100 sm_120
