#!/usr/bin/env bash
# wheel_licenses.sh TREE HAS_CUDA: gives an unpacked wheel the terms of all that it carries.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

tree=$1 has_cuda=$2
out=$(echo "$tree"/*.dist-info)/licenses/bundled
mkdir -p "$out"

# These are compiled in from their headers.
packages=(libasio-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev libutfcpp-dev)
for library in "$tree"/kvactor.libs/* "$tree"/kvactor/lib/kvactor/*; do
  name=$(sed -E 's/-[0-9a-f]{8}\././' <<<"${library##*/}")
  owner=$(dpkg-query --search "*/$(c++ -print-multiarch)/$name") ||
    fail "$name is from no Debian package, so its licence is not known"
  packages+=("${owner%%:*}")
done

for package in "${packages[@]}"; do cp "/usr/share/doc/$package/copyright" "$out/$package.txt"; done
dpkg-query --show -f '${Package}: Debian source package ${source:Package} ${source:Version}\n' \
  "${packages[@]}" | sort -u >"$out/SOURCES"

# Debian's copyright files refer to these for the full text.
grep -ohE '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$out"/*.txt | sort -u |
  while read -r text; do
    [[ ! -f $text ]] || install -D -m 644 -t "$out/common-licenses" "$text"
  done

site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp "$site"/nanobind-*.dist-info/licenses/LICENSE "$out/nanobind.txt"
# nanobind compiles this in, and its terms are only in its first comment.
sed '/\*\//q' "$site/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$out/robin-map.txt"

if "$has_cuda"; then
  toolkit=$(dirname "$(realpath "$(command -v nvcc)")")/..
  terms=$(find -L "$toolkit" -maxdepth 4 \( -name EULA.txt -o -ipath '*cuda_runtime*/License.txt' \) \
    -print -quit)
  if [[ -n $terms ]]; then
    cp "$terms" "$out/cuda-runtime.txt"
  else
    say "warning: the wheel lacks the CUDA runtime's licence, since $toolkit has no EULA.txt"
  fi
fi
