#!/usr/bin/env bash
# wheel_bundle.sh WHEEL FOLDER HAS_CUDA: writes to FOLDER a copy of the wheel that carries its
# libraries. The tools of scripts/requirements/develop.txt must be on PATH.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
export LC_ALL=C

plain=$1 out=$2 has_cuda=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# unpack WHEEL NAME: prints the folder.
unpack() {
  wheel unpack --dest "$work/$2" "$1" >/dev/null
  echo "$work/$2"/*
}

# pack TREE FOLDER
pack() {
  mkdir -p "$2"
  wheel pack --dest-dir "$2" "$1" >/dev/null
}

defined_symbols() {
  nm --dynamic --defined-only --without-symbol-versions "$@" |
    awk 'NF == 3 && $2 != "A" {print $3}' | sort -u
}

# add_on_demand TREE NAME VERSION: adds a library that kvactor opens by this path on first need. The
# loader would hand it to whoever asks for its soname later, so it gets another; auditwheel does the
# same for the libraries that it needs.
add_on_demand() {
  local copy=$1/kvactor/lib/kvactor/$2.so.$3
  install -D -m 755 "$(c++ -print-file-name="$2.so.$3")" "$copy"
  patchelf --set-soname "$2-kvactor.so.$3" "$copy"
}

# The loader binds a symbol to the first definition in the global scope, whatever file was meant, so
# a host's Protobuf or OpenSSL would get our calls. Static linking cannot prevent that: Debian has no
# position-independent archives of Protobuf, Abseil, fmt, CAF or ISA-L. Names of our own do.
rename_symbols() {
  local ours=("$1"/kvactor/bin/kvactor{,-bench} "$1"/kvactor/lib/libkvactor.so.*)
  local bundled=("$1"/kvactor.libs/* "$1"/kvactor/lib/kvactor/*) system file
  mapfile -t system < <(ldd "${ours[@]}" "${bundled[@]}" |
    awk -v tree="$1/" '$2 == "=>" && index($3, tree) != 1 {print $3}' | sort -u)
  # What the C and C++ libraries define too must stay one thing. libcurl is called through dlsym,
  # and backends/http/curl.cpp asks for the new names.
  defined_symbols "${system[@]}" >"$work/kept"
  defined_symbols "${bundled[@]}" | comm -23 - "$work/kept" | sed 's/.*/& kvactor_&/' >"$work/names"
  for file in "${ours[@]}" "${bundled[@]}"; do
    patchelf --rename-dynamic-symbols "$work/names" "$file"
  done
}

tree=$(unpack "$plain" plain)
add_on_demand "$tree" libcurl 4
pack "$tree" "$work/complete"
auditwheel repair --zip-compression-level 0 --wheel-dir "$work/repaired" "$work"/complete/*.whl \
  2>"$work/log" || fail "auditwheel failed: $(cat "$work/log")"

tree=$(unpack "$work"/repaired/*.whl tree)
rename_symbols "$tree"
"$root/scripts/wheel_licenses.sh" "$tree" "$has_cuda"
pack "$tree" "$out"
