#!/usr/bin/env bash
# checks.sh PROGRAM: each of the soak's checks can fail, and it leaves nothing behind.
set -euo pipefail

program=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TMPDIR=$scratch/t
mkdir "$TMPDIR"

fail() {
  cat "$scratch/output"
  echo "FAILED: $*"
  exit 1
}

# judge STATUS EXPECTED_STATUS PATTERN...
judge() {
  local pattern
  (($1 == $2)) || fail "the exit status is $1, not $2"
  for pattern in "${@:3}"; do
    grep -Eq -- "$pattern" "$scratch/output" || fail "the output lacks '$pattern'"
  done
  [[ -z $(ls -A "$TMPDIR") ]] || fail "files are left"
}

# plant 'NAME OPTION...' PATTERN...
plant() {
  local status=0 words
  read -ra words <<<"$1"
  echo "--plant $1"
  "$program" --seed 1 --seconds 300 --rate 100 --threads 2 --pause 1000 --plant "${words[@]}" \
    &>"$scratch/output" || status=$?
  judge "$status" 1 "${@:2}"
}

# One at a time: under a sanitizer, two soaks leave each other's nodes too little time for their
# heartbeats.
plant 'no-recovery --seconds 0.1 --patience 20' 'b-pool has none from a-disk'
plant 'kept-slots --seconds 0.1 --patience 20' 'slots did not come back .* b-pool'
plant wrong-byte 'a-disk: a wrong byte was loaded'
plant late-write 'a-disk: a buffer was written after'
plant double-completion 'a-disk: .* completed twice'
plant 'lost-completion --patience 5' 'a-disk: a thread hangs in a wait for'
plant crash 'a-disk: it crashed: Abort'
plant 'stdout --seconds 1' 'a-disk: it wrote to stdout'
plant 'leaks --seconds 9 --warm-up 1' 'a-disk: '{resident_bytes,descriptors,threads,mappings}' grew'

echo 'an interruption'
exec {faults}< <(exec "$program" --seconds 300 --rate 100 --verbose 2>&1 >"$scratch/output")
supervisor=$!
read -r _ <&"$faults"
kill -INT "$supervisor"
status=0
wait "$supervisor" || status=$?
judge "$status" 130 interrupted

echo 'a bad argument'
status=0
"$program" --seconds soon &>"$scratch/output" || status=$?
judge "$status" 2 "--seconds takes a number"
