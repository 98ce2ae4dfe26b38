#!/usr/bin/env bash
# ./dev wheel: makes one self-contained wheel in dist/, and checks it.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

(($# == 0)) || refuse "wheel takes no arguments"
have dpkg-query || fail "wheel needs Debian, whose packages say how the bundled libraries are licensed"

need_packages "${build_packages[@]}" binutils etcd-server openssl
environment=$(python_environment develop)
PATH=$environment/bin:$PATH
folder=$root/build/wheel

# scikit-build-core drops a CMake cache that another Python has used, and ccache's settings with it.
rm -rf "$folder"
configure wheel -DCMAKE_BUILD_TYPE=Release -DKVACTOR_BUILD_TESTS=OFF \
  -DKVACTOR_WERROR="${KVACTOR_WERROR:-OFF}"
has_cuda=false
if grep -q '\.cu"' "$folder/compile_commands.json"; then has_cuda=true; fi

warn_without_cuda() {
  "$has_cuda" || say "WARNING: THIS WHEEL CANNOT SERVE GPU MEMORY. That needs nvcc 12 or later, on PATH
  or in $cuda_bin, and KVACTOR_CUDA not OFF. KVACTOR_CUDA=ON makes this an error."
}

warn_without_cuda
CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) python -m pip wheel --verbose --no-deps --no-index \
  --no-build-isolation --config-settings build-dir="$folder" --wheel-dir "$folder/plain" "$root" >&2
"$root/scripts/wheel_bundle.sh" "$folder"/plain/*.whl "$folder/bundled" "$has_cuda"
"$root/tests/wheel/check.sh" "$folder"/bundled/*.whl
"$root/tests/wheel/missing_packages.sh"

mkdir -p "$root/dist"
rm -f "$root"/dist/kvactor-*.whl
mv "$folder"/bundled/*.whl "$root/dist"
wheel=$(echo "$root"/dist/kvactor-*.whl)
say "made $wheel ($(du -m --apparent-size "$wheel" | cut -f 1) MiB)"
warn_without_cuda
