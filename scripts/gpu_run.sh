#!/bin/sh
# run [ARG...]: runs kvactor's GPU tests, example and benchmark. ARGs go to `kvactor bench gpu`.
#
# It lies at the top of the folder that `./dev gpu` makes, and needs nothing but a POSIX shell. Only
# the benchmark prints to stdout, so that its JSON can be kept.
set -u

case $0 in
  */*) bin=${0%/*}/bin ;;
  *) bin=./bin ;;
esac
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
step benchmark "$bin/kvactor" bench gpu "$@"

if [ -n "$failed" ]; then
  echo "run: failed:$failed" >&2
  exit 1
fi
echo "run: passed" >&2
