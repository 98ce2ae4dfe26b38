#!/usr/bin/env bash
# checks.sh BUILD: what `./dev test rdma` runs inside the virtual machine.
set -uo pipefail
bin=$1/bin
status=0

# UCX needs the first two for Soft-RoCE. Nothing names a device.
export UCX_IB_GID_INDEX=1 UCX_UD_VERBS_ETH_DGID_CHECK=n KVACTOR_TEST_VERBS=1

# cases PROGRAM FILTER. The pipe keeps colours out.
cases() { timeout 600 "$bin/$1" --durations yes "$2" | cat || status=1; }

# doctor_says TEXT [VARIABLE=VALUE...]. The cluster has no leader, which only its last checks mind.
doctor_says() {
  local findings
  findings=$(env KVACTOR_CLUSTER_NETWORK=trusted KVACTOR_CLUSTER_LISTEN=127.0.0.1:0 \
    KVACTOR_MEMORY_SIZE=32MiB KVACTOR_TIMEOUTS_JOIN=100ms "${@:2}" timeout 120 "$bin/kvactor" doctor)
  grep -E "UCX.*$1" <<<"$findings" && return
  printf 'doctor did not say "%s":\n%s\n' "$1" "$findings"
  status=1
}

cases ucx_tests '*,[verbs]'
cases processes_tests '[verbs]'
doctor_says 'rc_verbs/rxe0:1.*rc_verbs/rxe1:1'
doctor_says 'uses rc_verbs/rxe1:1' 'KVACTOR_BACKENDS={"UCX": {"device_list": "dummy1"}}'
# This takes the devices down.
cases processes_tests '[dead-path]'
doctor_says 'not used: rxe0:1 is down'
exit $status
