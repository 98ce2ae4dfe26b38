#!/usr/bin/env bash
# deb.sh BUILD_DIR: makes the .deb of what has been built, unpacks it and runs its program. CTest
# supplies CPACK.
set -euo pipefail
shopt -s inherit_errexit

fail() {
  echo "$*" >&2
  exit 1
}

if ! command -v dpkg-shlibdeps >/dev/null; then
  echo "skipped: a .deb needs Debian's dpkg-dev"
  exit 77
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$CPACK" --config "$1/CPackConfig.cmake" -B "$work"
cd "$work"
deb=$(echo kvactor_*.deb)
dpkg-deb --info "$deb"
dpkg-deb --extract "$deb" root

library=$(find root/usr -name libkvactor.so)
libdir=$(dirname "$library")
for file in "$library" "$libdir"/pkgconfig/kvactor{,-tair}.pc \
  "$libdir"/cmake/kvactor/kvactorConfig{,Version}.cmake root/usr/include/kvactor/kvactor.hpp \
  root/usr/include/kv_cache_manager/client/include/meta_client.h \
  root/usr/share/doc/kvactor/copyright; do
  [[ -s $file ]] || fail "the package lacks $file"
done

# Each library that a binary names must come from a package in Depends.
depends=$(dpkg-deb --field "$deb" Depends | tr ',|' '\n' | awk '{print $1}')
if grep -- '-dev$' <<<"$depends"; then fail "the package depends on headers"; fi
needed=$(objdump -p "$library" root/usr/bin/* | awk '$1 == "NEEDED" {print "*/" $2}' | sort -u)
mapfile -t patterns <<<"$needed"
owners=$(dpkg-query --search "${patterns[@]}")
for pattern in "${patterns[@]}"; do
  grep -F "${pattern#\*}" <<<"$owners" | cut -d : -f 1 | grep -xF "$depends" >/dev/null ||
    fail "no package in Depends has ${pattern#\*/}"
done

[[ $(root/usr/bin/kvactor --version) == "kvactor $(dpkg-deb --field "$deb" Version)" ]] ||
  fail "the program and the package have different versions"
root/usr/bin/kvactor demo --requests 50
root/usr/bin/kvactor bench --help
