#!/bin/sh
# Usage: conda-prefix.sh NAME [MICROMAMBA-FLAG...] PACKAGE...
# Prints the folder that has the conda-forge packages, and installs them first
# if need be. Other packages give another folder. The stamp is written last, so
# an install that was interrupted starts again from nothing.
set -eu

if [ $# -lt 2 ]; then
	echo "usage: conda-prefix.sh NAME [MICROMAMBA-FLAG...] PACKAGE..." >&2
	exit 2
fi
name=$1
shift
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tensormem
prefix=$cache/$name-$(echo "$*" | cksum | cut -d ' ' -f 1)
stamp=$prefix/.installed

if [ ! -f "$stamp" ]; then
	if ! command -v micromamba >/dev/null; then
		echo "conda-prefix: installing $name needs micromamba on the PATH. Install it and try again." >&2
		exit 1
	fi
	mkdir -p "$cache"
	exec 9>"$prefix.lock"
	if command -v flock >/dev/null; then flock 9; fi
	if [ ! -f "$stamp" ]; then
		echo "installing $name from conda-forge, once" >&2
		rm -rf "$prefix"
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
		touch "$stamp"
	fi
fi
echo "$prefix"
