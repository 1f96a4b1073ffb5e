#!/bin/sh
# Checks the CUDA binding's symbols, argument counts, constants and struct
# layouts against NVIDIA's header and stub library. Their licence keeps them out
# of the repository, so they are installed from conda-forge into a cache.
set -eu
cd "$(dirname "$0")/.."

if [ "$(uname -sm)" != "Linux x86_64" ]; then
	echo "check-cuda-header: the stub library needs Linux on x86_64, not $(uname -sm)" >&2
	exit 1
fi

for version in 12.9 13.0; do
	prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tensormem/cuda-$version
	target=$prefix/targets/x86_64-linux
	if [ ! -f "$target/include/cuda.h" ] || [ ! -f "$target/lib/stubs/libcuda.so" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "check-cuda-header: micromamba is not on the PATH. Install it and try again." >&2
			exit 1
		fi
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge --no-deps \
			"cuda-cudart-dev_linux-64=$version" "cuda-driver-dev_linux-64=$version"
	fi
	echo "CUDA $version"
	CUDA_TARGET=$target ${GO:-go} test -count=1 -tags cudaheader -run '^TestHeader' "$@" ./internal/driver/cuda
done
