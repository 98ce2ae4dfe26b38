#!/usr/bin/env bash
# subproject.sh [--build]: configures a project, outside the checkout, that takes kvactor by
# FetchContent. It is given this tree as it is, which need not be a git checkout.
#
# With --build, it clones the last commit instead, and then builds, runs and installs the project.
set -euo pipefail
shopt -s inherit_errexit

fail() {
  echo "$*" >&2
  exit 1
}

[[ $* == '' || $* == --build ]] || fail "usage: subproject.sh [--build]"
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cmake=${CMAKE:-cmake}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root"/tests/package/{parent,consumer} "$work"
cd "$work"

if (($# == 0)); then
  origin=(-DKVACTOR_URL=unused -DKVACTOR_COMMIT=unused -DFETCHCONTENT_SOURCE_DIR_KVACTOR="$root")
else
  origin=(-DKVACTOR_URL="file://$root" -DKVACTOR_COMMIT="$(git -C "$root" rev-parse HEAD)")
fi
env -u CMAKE_BUILD_TYPE -u CXXFLAGS \
  "$cmake" -S parent -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${origin[@]}"

command=$(grep '"command":.*consumer/main\.cpp' build/compile_commands.json)
if grep -E ' -(W|O|f(PIC|visibility))' <<<"$command"; then
  fail "kvactor's flags reach the parent's program"
fi
[[ ! -e build/CPackConfig.cmake ]] || fail "kvactor wrote its parent's CPackConfig.cmake"
if grep -rq add_test build --include=CTestTestfile.cmake; then
  fail "kvactor adds tests to its parent's"
fi
(($# > 0)) || exit 0

"$cmake" --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
build/consumer
"$cmake" --install build --prefix installed
[[ ! -e installed/include ]] || fail "kvactor's headers are installed with the parent"
LD_LIBRARY_PATH=$(dirname "$(find "$PWD/installed" -name 'libkvactor.so.*' -type f)") \
  installed/bin/consumer
echo "the parent project built, ran and installed"
