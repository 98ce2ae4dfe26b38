#!/usr/bin/env bash
# replay.sh PROGRAM: two processes tell the same story of a seed, and another of the next.
set -euo pipefail

previous=''
for seed in {1..8}; do
  story=$("$1" --seed "$seed")
  diff <(echo "$story") <("$1" --seed "$seed")
  [[ $story == *history* && $story != "$previous" ]]
  previous=$story
done
