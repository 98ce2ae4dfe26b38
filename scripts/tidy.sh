#!/usr/bin/env bash
# tidy.sh FILE...: runs clang-tidy in parallel, from the project's root, with build/lint's flags.
#
# A pass is remembered as an empty file, named by a hash of all that decided it. The project's own
# path is left out of the hash, so that every clone shares the results.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# From version 21 on it skips the libraries' headers, which is two thirds of the time.
tidy=clang-tidy-22
passes=${XDG_CACHE_HOME:-$HOME/.cache}/kvactor/tidy

if (($# > 1)); then
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(job_count)" "$0"
  find "$passes" -type f -mtime +30 -delete
  exit
fi
file=$1

# The file's own command. A header has none, and borrows that of the source with the closest path.
# So does a source that is not built. None may come from nvcc, whose flags clang does not know.
command=$(jq -r --arg path "$root/$file" '
  def shared: . as $other | first(range($path | length; -1; -1) | select($path[:.] == $other[:.]));
  map(select(.file | endswith(".cu") | not))
  | (map(select(.file == $path))[0]
     // max_by(.file | [(sub("/build/lint/"; "/") | shared), endswith(".bundle.cpp")])).command
' build/lint/compile_commands.json)
compile=()
eval "compile=(${command% -o *} -x c++)"

# Every file that the source reads. Without -r, read undoes the escapes and continued lines of a
# make rule.
rule=$("${compile[@]}" -w -M -MT rule "$root/$file")
# shellcheck disable=SC2162
read -a inputs <<<"${rule#rule:}"

fingerprint() {
  local text
  text=$(
    "$tidy" --version | grep -i version
    "$tidy" --dump-config "$file" -- | grep -v '^User:'
    printf '%s\n' "${compile[@]}"
    sha256sum scripts/tidy.sh "${inputs[@]}"
  )
  sha256sum <<<"${text//"$root"/}" | cut -d ' ' -f 1
}

mkdir -p "$passes"
key=$(fingerprint)
if [[ ! -e $passes/$key ]]; then
  if ! findings=$("$tidy" --quiet "$file" -- "${compile[@]:1}" -w 2>&1); then
    echo "$findings" >&2
    fail "clang-tidy rejects $file"
  fi
  say "clang-tidy: $file (${SECONDS}s)"
  # An edit during the run leaves open which contents passed.
  [[ $(fingerprint) == "$key" ]] || exit 0
fi
touch "$passes/$key"
