#!/usr/bin/env bash
# engines.sh [SUITE...] [PYTEST_OPTION...]: ./dev test engines, once the package is built.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Each suite is a folder of tests/engines, and runs in this environment. With "_newest" behind
# its name, it runs in the newest vLLM.
declare -A environments=([imports]=vllm [transformers]=vllm [vllm]=vllm [vllm_tier]=vllm
  [vllm_newest]=vllm_newest [vllm_tier_newest]=vllm_newest [vllm_cpu]=vllm_cpu [sglang]=sglang)
all=(imports transformers vllm vllm_newest vllm_tier vllm_tier_newest vllm_cpu sglang)

suites=()
while [[ ${1:--} != -* ]]; do
  [[ -v environments[$1] ]] || refuse "the suites are ${all[*]}, and not '$1'"
  suites+=("$1")
  shift
done
((${#suites[@]} > 0)) || suites=("${all[@]}")

export PYTHONPATH=$root/build/release/python
export PYTHONPYCACHEPREFIX=${XDG_CACHE_HOME:-$HOME/.cache}/kvactor/python/bytecode
unset PYTHONDONTWRITEBYTECODE

failed=()
for suite in "${suites[@]}"; do
  environment=$(python_environment "${environments[$suite]}")
  "$environment/bin/python" "$root/scripts/entry_points.py" "$PYTHONPATH"
  if [[ $suite == vllm_cpu ]]; then
    need_packages iproute2
    ROUTER_PYTHON=$(python_environment router)/bin/python
    export ROUTER_PYTHON
  fi
  say "$suite"
  PATH=$environment/bin:$PATH python -m pytest --quiet --disable-warnings "$root/tests/engines/${suite%_newest}" "$@" ||
    failed+=("$suite")
done
((${#failed[@]} == 0)) || fail "these suites failed: ${failed[*]}"
