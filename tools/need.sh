#!/bin/sh
# Usage: need.sh COMMAND PACKAGE...
# Installs the Debian packages unless COMMAND is already there.
set -eu

program=$1
shift
command -v "$program" >/dev/null && exit

fail() {
	echo "$program is needed, and $1. Install it (on Debian: $packages) and try again." >&2
	exit 1
}

packages=$*
command -v apt-get >/dev/null || fail "this system has no apt-get"
sudo=
if [ "$(id -u)" != 0 ]; then
	command -v sudo >/dev/null || fail "installing it takes root or sudo"
	sudo=sudo
fi

echo "$program is missing: installing $packages" >&2
# One unreachable source fails the update, though the others may have the packages.
$sudo apt-get update -qq || true
$sudo env DEBIAN_FRONTEND=noninteractive \
	apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" ||
	fail "apt-get failed"
command -v "$program" >/dev/null || fail "the packages did not provide it"
