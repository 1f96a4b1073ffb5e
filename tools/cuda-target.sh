#!/bin/sh
# Usage: cuda-target.sh VERSION
# Prints the folder that has NVIDIA's include/cuda.h and lib/stubs/libcuda.so.
# Their licence keeps them out of the repository, so they come from conda-forge.
set -eu

version=${1:?usage: cuda-target.sh VERSION}
if [ "$(uname -sm)" != "Linux x86_64" ]; then
	echo "cuda-target: the stub library needs Linux on x86_64, not $(uname -sm)" >&2
	exit 1
fi
prefix=$("$(dirname "$0")/conda-prefix.sh" "cuda-$version" --no-deps \
	"cuda-cudart-dev_linux-64=$version" "cuda-driver-dev_linux-64=$version")
echo "$prefix/targets/x86_64-linux"
