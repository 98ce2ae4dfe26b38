# shellcheck shell=bash disable=SC2034
# What the development scripts share: packages, configuring and building. All of it prints to
# stderr, so that stdout belongs to the program that the command runs.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"
# shellcheck source=scripts/seaweed.sh
source "$root/scripts/seaweed.sh"

build_packages=(g++ cmake ninja-build ccache pkgconf libcaf-dev libprotobuf-dev protobuf-compiler
  libfmt-dev libabsl-dev libssl-dev libtomlplusplus-dev nlohmann-json3-dev libutfcpp-dev libcli11-dev
  libasio-dev libisal-dev liburing-dev libucx-dev libcurl4-openssl-dev libmicrohttpd-dev
  libpugixml-dev)
deb_packages=(dpkg-dev file)
# Debian 13 has Catch2's headers in libcatch2-dev, and Debian 12 in catch2. Likewise, promtool is
# part of Debian 12's prometheus.
test_packages=("${build_packages[@]}" 'libcatch2-dev|catch2' etcd-server iproute2 openssl
  'promtool|prometheus' "${deb_packages[@]}" jq)
lint_packages=("${test_packages[@]}" git clang-format clang-tidy-22 shellcheck)

say() { echo "dev: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# For bad arguments.
refuse() {
  say "$@"
  exit 2
}

have() { command -v "$1" >/dev/null; }

# NVIDIA's installers put the toolkit here, and leave PATH alone.
cuda_bin=/usr/local/cuda/bin
if ! have nvcc && [[ -x $cuda_bin/nvcc ]]; then PATH+=:$cuda_bin; fi

is_installed() {
  local names
  IFS='|' read -ra names <<<"$1"
  grep -qx installed < <(dpkg-query -W -f '${db:Status-Status}\n' "${names[@]}" 2>/dev/null)
}

# Turns each 'preferred|fallback' into the name that apt knows.
resolve_packages() {
  local package names=()
  for package in "$@"; do
    if [[ $package == *'|'* && -n $(apt-cache show "${package%|*}" 2>/dev/null) ]]; then
      names+=("${package%|*}")
    else
      names+=("${package#*|}")
    fi
  done
  echo "${names[*]}"
}

# need_packages PACKAGE...: installs those that are missing. 'a|b' is met by either.
need_packages() {
  if ! have apt-get || ! have dpkg-query; then
    say "there is no apt here, so install the equivalents of these Debian packages yourself: $*"
    return
  fi

  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0

  say "installing missing packages with apt-get: $(resolve_packages "${missing[@]}")"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    if ! have sudo || ! sudo true; then
      fail "that needs root, and sudo is missing or refused. Run this as root, then try again:
  apt-get update && apt-get install $(resolve_packages "${missing[@]}")"
    fi
    apt=(sudo "${apt[@]}")
  fi
  # One unreachable source fails the update, although the others may have all that is needed.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists at hand"
  read -ra missing <<<"$(resolve_packages "${missing[@]}")"
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    fail "apt-get could not install: ${missing[*]}"
}

# One job for each core, as far as memory goes: a bundle takes up to 2 GB.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores memory_kib limit_bytes jobs
  cores=$(nproc)
  memory_kib=$(awk '$1 == "MemAvailable:" {print $2}' /proc/meminfo)
  limit_bytes=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit_bytes =~ ^[0-9]+$ ]] && ((limit_bytes / 1024 < memory_kib)); then
    memory_kib=$((limit_bytes / 1024))
  fi
  jobs=$((memory_kib / (2048 * 1024)))
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}

# configure NAME CMAKE_ARG...: sets up build/NAME.
configure() {
  local name=$1 launcher='' log
  shift
  # The settings let clones share results, precompiled headers included, and spare a miss the run of
  # the preprocessor. They are part of the launcher so that they also hold when ninja is run by hand.
  if have ccache; then
    launcher="env;CCACHE_BASEDIR=$root;CCACHE_NOHASHDIR=1;CCACHE_DEPEND=1"
    launcher+=";CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime;ccache"
  fi
  local cuda=(-DKVACTOR_CUDA="${KVACTOR_CUDA:-AUTO}")
  if have nvcc; then
    cuda+=(-DCMAKE_CUDA_COMPILER_LAUNCHER:STRING="$launcher" --no-warn-unused-cli)
    # CMake remembers that it found no nvcc, and would overlook one that was installed since.
    if grep -qs '^CMAKE_CUDA_COMPILER:.*NOTFOUND$' "$root/build/$name/CMakeCache.txt"; then
      cuda+=(-UCMAKE_CUDA_COMPILER)
    fi
  fi
  if ! log=$(cmake -S "$root" -B "$root/build/$name" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" "${cuda[@]}" "$@"); then
    echo "$log" >&2
    fail "could not configure build/$name"
  fi
}

# configure_with_python NAME CMAKE_ARG...: the same, with the Python package and its tests.
configure_with_python() {
  local environment
  environment=$(python_environment develop)
  # CMake would keep the headers of the last Python, although KVACTOR_PYTHON may name another.
  configure "$@" -U'_Python_*' -DKVACTOR_BUILD_PYTHON=ON -DPython_EXECUTABLE="$environment/bin/python"
}

# Sanitizers need fixed address ranges, which a kernel with much address randomisation hands out to
# others. A container may forbid turning it off, and then the tests take their chance.
without_aslr() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

# build NAME TARGET...
build() {
  cmake --build "$root/build/$1" --target "${@:2}" --parallel "$(job_count)" >&2
}
