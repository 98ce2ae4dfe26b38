#!/usr/bin/env bash
# check.sh CHECK BUILD_DIR: installs the build into a temporary folder, and checks it as a user
# would meet it. CTest supplies CMAKE and CXX.
set -euo pipefail
shopt -s inherit_errexit

fail() {
  echo "$*" >&2
  exit 1
}

check_find_package() {
  if grep -rE 'INTERFACE_LINK_LIBRARIES|LINK_DEPENDENT_LIBRARIES' "$libdir/cmake" |
    grep -vF '<LINK_ONLY:kvactor::kvactor>"'; then
    fail "the package passes a private dependency on"
  fi
  "$CMAKE" -S consumer -B build -DCMAKE_PREFIX_PATH="$prefix"
  grep -qF "kvactor_DIR:PATH=$prefix/" build/CMakeCache.txt || fail "another kvactor was found"
  "$CMAKE" --build build
  build/consumer
}

check_pkg_config() {
  # The only place to search, so that a dependency on another package fails.
  export PKG_CONFIG_LIBDIR=$libdir/pkgconfig PKG_CONFIG_PATH=
  local flags version
  read -ra flags <<<"$(pkg-config --cflags --libs kvactor)"
  "$CXX" -std=c++20 consumer/main.cpp "${flags[@]}" -o program
  version=$(LD_LIBRARY_PATH=$libdir ./program)
  pkg-config --exact-version="$version" kvactor || fail "kvactor.pc does not say version $version"
}

check_tair() {
  cp -r "$source/../../examples/tair" engine
  "$CMAKE" -S engine -B build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  if grep -E 'std=(gnu|c)\+\+2' build/compile_commands.json; then
    fail "kvactor::tair asks for more than C++17"
  fi
  "$CMAKE" --build build
  build/example_tair_engine

  export PKG_CONFIG_LIBDIR=$libdir/pkgconfig PKG_CONFIG_PATH=
  local flags
  read -ra flags <<<"$(pkg-config --cflags --libs kvactor-tair)"
  "$CXX" -std=c++17 -include rtp_llm_client.h engine/engine.cpp "${flags[@]}" -o program
  LD_LIBRARY_PATH=$libdir ./program
}

check_symbols() {
  local marked names symbols name version
  marked=$(grep -rhoP '^(?! *(#|//)).*\bKVACTOR_API\b.*' "$prefix/include/kvactor")
  names=$(grep -oP '(class|struct) KVACTOR_API \K\w+|\w+(?=\()' <<<"$marked" | paste -sd '|')
  symbols=$(nm --dynamic --defined-only --demangle --format=just-symbols "$libdir/libkvactor.so")

  names="kvactor::(detail::)?($names)|kv_cache_manager::(Meta|Transfer|Manager|RTPLLM)Client"
  if grep -vE "^((typeinfo|typeinfo name|vtable) for )?($names)\b" <<<"$symbols"; then
    fail "these symbols are exported, but no public header marks them KVACTOR_API"
  fi
  if grep -E '\b(caf|absl|google|fmt|toml|nlohmann|utf8)::' <<<"$symbols"; then
    fail "these exported symbols name a dependency"
  fi
  while read -r name; do
    grep -qE "^kvactor::(\w+::)*$name\b" <<<"$symbols" || fail "$name is not exported"
  done < <(grep -oP '\w+(?=\()' <<<"$marked")
  version=$(pkg-config --modversion "$libdir/pkgconfig/kvactor.pc")
  readelf --dynamic "$libdir/libkvactor.so" | grep -F "[libkvactor.so.${version%.*}]" ||
    fail "wrong soname"
}

check_headers() {
  local header standard
  # A standard header's name has neither a folder nor an extension.
  if grep -rnP '^\s*#\s*include\b(?! (<[a-z_]+>|"kvactor/[a-z_/]+\.hpp"|"common\.h"))' \
    "$prefix/include"; then
    fail "a public header includes more than the standard library and kvactor"
  fi
  while read -r header; do
    [[ $header == kvactor/* ]] && standard=20 || standard=17
    "$CXX" -std="c++$standard" -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$prefix/include" \
      -x c++ - <<<"#include <$header>" || fail "$header does not compile alone"
  done < <(find "$prefix/include" -type f -printf '%P\n')
}

check_program() {
  "$prefix/bin/kvactor" --help
  "$prefix/bin/kvactor" bench --help
  [[ -s $prefix/share/doc/kvactor/LICENSE ]] || fail "the licence is not installed"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
cp -r "$source/consumer" "$work"

# The tree is used in another place than it was installed for, as a relocatable one can be.
DESTDIR=$work "$CMAKE" --install "$2" --prefix /installed >/dev/null
prefix=$work/installed
libdir=$(dirname "$(find "$prefix" -name libkvactor.so)")

cd "$work"
"check_$1"
