#!/bin/sh
# run [ARG...]: runs kvactor's GPU tests, example and benchmark. ARGs go to `kvactor bench gpu`.
#
# It lies at the top of the folder that `./dev gpu` makes, and needs nothing but a POSIX shell. The
# checks from PyTorch run if python3 has it. Only the benchmark prints to stdout, so that its JSON
# can be kept.
set -u

case $0 in
  */*) top=$(cd "${0%/*}" && pwd) ;;
  *) top=$PWD ;;
esac
bin=$top/bin
export PYTHONPATH="$top/python${PYTHONPATH:+:$PYTHONPATH}"
no_gpu=77
failed=

# step NAME COMMAND...: every step runs, whichever fail, since time on a GPU may be hard to get.
step() {
  name=$1
  shift
  echo "== $name" >&2
  "$@"
  case $? in
    0) ;;
    "$no_gpu")
      echo "run: this host has no usable GPU; it needs an NVIDIA GPU and its driver" >&2
      exit 1
      ;;
    *) failed="$failed $name" ;;
  esac
}

step example "$bin/example_gpu_overlap" >&2
step tests "$bin/gpu_device_tests" >&2
if python3 -c 'import pytest, torch' 2>/dev/null; then
  step pytorch python3 -B -m pytest --quiet -p no:cacheprovider "$top/python/pytorch" >&2
else
  echo "== pytorch: skipped, since python3 lacks torch or pytest" >&2
fi
step benchmark "$bin/kvactor" bench gpu "$@"

if [ -n "$failed" ]; then
  echo "run: failed:$failed" >&2
  exit 1
fi
echo "run: passed" >&2
