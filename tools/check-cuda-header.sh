#!/bin/sh
# Checks the CUDA binding's symbols, argument counts, constants and struct
# layouts against NVIDIA's header and stub library.
set -eu
cd "$(dirname "$0")/.."

for version in 12.9 13.0; do
	target=$(tools/cuda-target.sh $version)
	echo "CUDA $version"
	CUDA_TARGET=$target ${GO:-go} test -count=1 -tags cudaheader -run '^TestHeader' "$@" ./internal/driver/cuda
done
