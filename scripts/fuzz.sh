#!/usr/bin/env bash
# fuzz.sh [NAME...] [--seconds N]: ./dev fuzz. Runs the fuzzers of tests/fuzz, one at a time.
#
# Without --seconds, each starts from its seeds and tries the same inputs every time. With it, each
# gets a random seed, and goes on from the inputs that earlier such runs have kept.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# How many inputs the short run has: a few seconds of each.
declare -A runs=([config]=5000 [disk]=3000 [http]=10000 [link]=5000 [peer]=10000
  [s3]=10000 [store]=3000 [trace]=10000 [uri]=10000)
mapfile -t all < <(printf '%s\n' "${!runs[@]}" | sort)

names=() seconds=''
while (($# > 0)); do
  if [[ $1 == --seconds ]]; then
    [[ ${2:-} =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--seconds takes a whole number above 0"
    seconds=$2
    shift
  elif [[ -n $1 && -n ${runs[$1]:-} ]]; then
    names+=("$1")
  else
    refuse "fuzz takes --seconds N and any of ${all[*]}, not '$1'"
  fi
  shift
done
((${#names[@]} > 0)) || names=("${all[@]}")

need_packages "${test_packages[@]}" clang libclang-rt-dev llvm
KVACTOR_CUDA=OFF configure fuzz -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS_DEBUG='-O1 -gline-tables-only' \
  -DKVACTOR_SANITIZE=fuzzer-no-link,address,undefined
build fuzz "${names[@]/%/_fuzz}"

export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}

# fuzz NAME
fuzz() {
  local program=$root/build/fuzz/bin/$1_fuzz folder=$root/build/fuzz/runs/$1
  local log=$folder/log corpus=$folder/kept options=(-max_total_time="$seconds")
  if [[ -z $seconds ]]; then
    corpus=$folder/short options=(-seed=1 -runs="${runs[$1]}")
    rm -rf "$corpus"
  fi
  mkdir -p "$corpus"
  if ! without_aslr "$program" --seeds="$corpus" "${options[@]}" -reload=0 -max_len=4096 \
    -timeout=30 -print_funcs=0 -artifact_prefix="$folder/" "$corpus" &>"$log"; then
    grep -av '^#[0-9]' "$log" | tail -n 80 >&2
    say "to repeat it: $program $(sed -n 's/.*Test unit written to //p' "$log")"
    return 1
  fi
  awk -v name="$1" '$2 == "DONE" {printf "%s: %s inputs, %s edges\n", name, substr($1, 2), $4}' "$log"
}

failed=()
for name in "${names[@]}"; do fuzz "$name" || failed+=("$name"); done
((${#failed[@]} == 0)) || fail "fuzzing failed: ${failed[*]}"
