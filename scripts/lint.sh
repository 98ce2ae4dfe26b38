#!/usr/bin/env bash
# lint.sh lint|format [FILE...]: ./dev lint and ./dev format. Every check runs, whichever fail.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

mode=$1
shift

files=()
for file in "$@"; do
  [[ -f $file ]] || refuse "$file is not a file"
  path=$(realpath --relative-base="$root" -- "$file")
  [[ $path != /* ]] || refuse "$file is outside the project"
  files+=("$path")
done

if [[ $mode == format ]]; then
  need_packages git clang-format
else
  need_packages "${lint_packages[@]}"
fi

cd "$root"
if (($# == 0)); then
  mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  ((${#files[@]} > 0)) || fail "outside a git checkout, name the files"
fi

formatted=() code=() sources=() headers=() scripts=() pythons=() typed=0
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    *.cpp) formatted+=("$file") code+=("$file") sources+=("$file") ;;
    *.hpp) formatted+=("$file") code+=("$file") headers+=("$file") ;;
    # No clang-tidy for CUDA code: it cannot take nvcc's flags. Tair's
    # headers keep Tair's spelling.
    *.h | *.cu | *.cuh) formatted+=("$file") code+=("$file") ;;
    *.proto) formatted+=("$file") ;;
    python/*.py | python/*.pyi | bench/*.py | examples/*.py | scripts/*.py) pythons+=("$file") typed=1 ;;
    *.py) pythons+=("$file") ;;
    *.sh | dev | .ci/run) scripts+=("$file") ;;
  esac
done

((${#pythons[@]} == 0)) || PATH=$(python_environment develop)/bin:$PATH

if [[ $mode == format ]]; then
  ((${#formatted[@]} == 0)) || clang-format -i "${formatted[@]}"
  ((${#pythons[@]} == 0)) || ruff check --quiet --select I --fix "${pythons[@]}"
  ((${#pythons[@]} == 0)) || ruff format --quiet "${pythons[@]}"
  exit
fi

failed=()

# check NAME COUNT COMMAND...: runs the command unless it has no files.
check() {
  (($2 > 0)) || return 0
  say "$1, files: $2"
  "${@:3}" || failed+=("$1")
}

check clang-format ${#formatted[@]} clang-format --dry-run --Werror "${formatted[@]}"
check includes ${#code[@]} awk -f scripts/includes.awk "${code[@]}"
check shellcheck ${#scripts[@]} shellcheck --external-sources "${scripts[@]}"

check 'ruff format' ${#pythons[@]} ruff format --quiet --diff "${pythons[@]}"
check ruff ${#pythons[@]} ruff check --quiet "${pythons[@]}"
check mypy $((typed * ${#pythons[@]})) mypy --no-error-summary

tidied=("${sources[@]}" "${headers[@]}")
if ((${#tidied[@]} > 0)); then
  # A build tree of its own, without precompiled headers: clang cannot read those of g++, and they
  # would hide a missing include.
  configure_with_python lint -DCMAKE_BUILD_TYPE=Debug -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
    -DKVACTOR_BUNDLE=$(($# == 0))
  build lint kvactor_proto
  if (($# == 0)); then
    # Headers are checked through the sources that include them, and most sources through their
    # bundles. A source that this machine does not build may lack its library, unless it is the one
    # that stands in for that library.
    built=$(jq -r --arg root "$root/" '.[].file | ltrimstr($root)' build/lint/compile_commands.json)
    mapfile -t tidied < <(grep '\.bundle\.cpp$' <<<"$built")
    bundled=$(cut -d '"' -f 2 "${tidied[@]}")
    for file in "${sources[@]}"; do
      if grep -qxF "$file" <<<"$bundled"; then
        continue
      elif [[ $file == *absent.cpp ]] || grep -qxF "$file" <<<"$built"; then
        tidied+=("$file")
      else
        say "not built: $file"
      fi
    done
  fi
fi
check clang-tidy ${#tidied[@]} scripts/tidy.sh "${tidied[@]}"

((${#failed[@]} == 0)) || fail "lint failed: ${failed[*]}"
say "lint passed"
