#!/usr/bin/env bash
# check.sh WHEEL: installs it into a clean virtual environment of the `python` on PATH, outside the
# checkout, and checks it as a user would meet it.
set -euo pipefail
shopt -s inherit_errexit

source=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
checkout=$(realpath "$source/../..")
wheel=$(realpath "$1")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH LD_LIBRARY_PATH LD_PRELOAD "${!KVACTOR_@}" "${!UCX_@}"

fail() {
  echo "$*" >&2
  exit 1
}

python -m venv --without-pip venv
python -m pip --python venv/bin/python install --quiet --disable-pip-version-check "$wheel"
PATH=$work/venv/bin:$PATH
site=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
binaries=("$site"/kvactor/{_native.*.so,bin/*,lib/libkvactor.so.*,lib/kvactor/*}
  "$site"/kvactor.libs/*)
# What manylinux lets a wheel expect of its host, as far as this one does.
from_host='/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z))\.so[.0-9]*$'

check_contents() {
  local file
  [[ $wheel == *-manylinux_* ]] || fail "$wheel is no manylinux wheel"
  for file in "$site"/kvactor/{py.typed,_native.pyi} "$site"/_kvactor_plugins/__init__.py \
    "$site"/kvactor-*.dist-info/licenses/{LICENSE,bundled/{SOURCES,libcurl4*.txt,nanobind.txt}}; do
    [[ -f $file ]] || fail "the wheel lacks $file"
  done
  for file in "${binaries[@]}"; do
    if readelf --sections --wide "$file" | grep -E ' \.(symtab|debug_info) '; then
      fail "$file is not stripped"
    fi
    if readelf --dynamic "$file" | sed -nE 's/.*\((RPATH|RUNPATH)\).*\[(.*)\]/\2/p' | tr : '\n' |
      grep -v '^[$]ORIGIN'; then
      fail "$file searches a folder that is not relative to itself"
    fi
  done
}

check_libraries() {
  local file
  for file in "${binaries[@]}"; do
    if ldd "$file" | awk '$2 == "=>" {print $3 == "not" ? $1 : $3}' | grep -vF "$site/" |
      grep -vE "$from_host"; then
      fail "$file does not find these in the wheel"
    fi
  done
}

# The originals of the bundled libraries stand for a host's own: they define every name again.
check_symbols() {
  local originals
  originals=$(printf '%s\n' "$site"/kvactor.libs/* libcurl.so.4 | sed -E 's|.*/||; s/-[0-9a-f]{8}\././' |
    paste -sd :)
  LD_PRELOAD=$originals LD_BIND_NOW=1 LD_DEBUG=bindings LD_DEBUG_OUTPUT=bindings python -c \
    'import ctypes, sys, kvactor; [*map(ctypes.CDLL, sys.argv[1:])]' "$site"/kvactor/lib/kvactor/*
  grep -qE 'binding file /[^ ]*/libssl\.so' bindings.* || fail "the originals were not loaded"
  # Lines of "USER DEFINER SYMBOL".
  awk -v site="$site/" '$2 == "binding" && index($4, site) == 1 {print $4, $7, $11}' bindings.* >ours
  grep -q 'libkvactor.*libprotobuf-lite-' ours || fail "the loader reported no binding to Protobuf"
  # Every C++ library has copies of the standard library's templates, and any of them will do.
  if site=$site/ from_host=$from_host awk 'index($2, ENVIRON["site"]) != 1 &&
    $2 !~ ENVIRON["from_host"] && $2 !~ /python[^\/]*$/ && $3 !~ /^._Z[A-Z]*St/' ours | grep .; then
    fail "a host's libraries capture these symbols"
  fi
}

check_version() {
  local version
  version=$(python -c 'from importlib.metadata import version; print(version("kvactor"))')
  [[ $(python -c 'import kvactor; print(kvactor.__version__)') == "$version" ]] ||
    fail "the library is not of version $version"
  [[ $(kvactor --version) == "kvactor $version" ]] || fail "the command is not of version $version"
}

check_command() {
  kvactor demo --requests 50
  kvactor bench match --scale 0.001
}

check_example() {
  cp "$checkout/examples/quick_start.py" .
  python quick_start.py
}

check_two_nodes() { python "$source/two_nodes.py"; }

check_bundled_curl() { python "$source/etcd_node.py"; }

for check in contents libraries symbols version command two_nodes bundled_curl example; do
  echo "wheel check: $check" >&2
  "check_$check" >&2
done
