#!/bin/sh
# run [ARG...]: runs kvactor's GPU tests, example and benchmarks. ARGs go to `kvactor bench gpu`.
#
# It lies at the top of the folder that `./dev gpu` makes, and needs nothing but a POSIX shell. The
# steps in Python run if python3 has their packages. Only `kvactor bench gpu` prints to stdout, so
# that its JSON can be kept.
set -u

case $0 in
  */*) top=$(cd "${0%/*}" && pwd) ;;
  *) top=$PWD ;;
esac
bin=$top/bin
export PYTHONPATH="$top/python${PYTHONPATH:+:$PYTHONPATH}"
no_gpu=77
failed=
skipped=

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

# python_step NAME PACKAGES ARG...
python_step() {
  name=$1
  packages=$2
  shift 2
  if python3 -c "import $packages" 2>/dev/null; then
    step "$name" python3 -B "$@" >&2
  else
    echo "== $name: skipped, since python3 cannot import $packages" >&2
    skipped="$skipped $name"
  fi
}

step example "$bin/example_gpu_overlap" >&2
step tests "$bin/gpu_device_tests" >&2
python_step pytorch 'pytest, torch' -m pytest --quiet -p no:cacheprovider "$top/python/pytorch"
step benchmark "$bin/kvactor" bench gpu "$@"
python_step model_slowdown torch "$top/python/model_slowdown.py"
python_step first_token 'torch, transformers' "$top/python/first_token.py" \
  --model random-llama-3-8b --device cuda --dtype bfloat16 --tokens 8192 --memory 4GiB

[ -z "$skipped" ] || echo "run: skipped:$skipped" >&2
if [ -n "$failed" ]; then
  echo "run: failed:$failed" >&2
  exit 1
fi
echo "run: passed" >&2
