#!/usr/bin/env bash
# A source install that lacks Debian packages names them all in pip's output, in one command that can
# be pasted. The `python` on PATH must have scripts/requirements/develop.txt.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "wheel check: missing_packages" >&2

# CMake and pkg-config look for headers and libraries in an empty folder only.
export PKG_CONFIG_LIBDIR=$work PKG_CONFIG_PATH='' CMAKE_ARGS=-DCMAKE_FIND_ROOT_PATH=$work
for kind in INCLUDE LIBRARY PACKAGE; do CMAKE_ARGS+=" -DCMAKE_FIND_ROOT_PATH_MODE_$kind=ONLY"; done
if python -m pip wheel --no-deps --no-index --no-build-isolation --wheel-dir "$work" "$root" \
  &>"$work/log"; then
  fail "pip built a wheel without the libraries"
fi

for package in "${build_packages[@]}"; do
  [[ $package == *-dev ]] || continue
  grep -qE "^ *apt-get install( .*)? $package( |$)" "$work/log" ||
    fail "pip's output does not name $package: $(cat "$work/log")"
done
