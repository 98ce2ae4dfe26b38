#!/usr/bin/env bash
# gpu_bundle.sh BUILD_DIR: makes dist/kvactor-gpu, which runs wherever there is glibc and a driver,
# and an archive of it.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

built=$1
folder=$root/dist/kvactor-gpu
archive=$folder.tar.gz
# By their paths in the build tree, which they keep in the folder.
extension=$(cd "$built" && echo python/kvactor/_native.*.so)
programs=(bin/kvactor bin/kvactor-bench bin/gpu_device_tests bin/example_gpu_overlap "$extension")
limit_mib=40
oldest_glibc=2.36
# These have to match the host's loader and kernel module.
from_host='^(libc|libm|libmvec|libdl|libpthread|librt|libresolv|libutil|libanl|libcuda|libnvidia-.*)\.so'

# Prints "NAME PATH" for each library that the program loads and the host need not have.
libraries_of() {
  ldd "$1" | from_host=$from_host awk '$2 == "=>" && $1 !~ ENVIRON["from_host"] {
    name = $1
    sub(/^.* => /, "")
    sub(/ \(0x[0-9a-f]+\)$/, "")
    print name, $0
  }'
}

# add FILE PATH_IN_FOLDER
add() {
  strip --strip-unneeded -o "$folder/$2" "$1"
  # Unlike RUNPATH, RPATH comes before the host's LD_LIBRARY_PATH, which may lead to its driver but
  # also to other versions of these libraries.
  local libraries
  libraries=$(realpath --relative-to="$(dirname "$folder/$2")" "$folder/lib")
  patchelf --force-rpath --set-rpath "\$ORIGIN/$libraries" "$folder/$2"
}

rm -rf "$folder" "$archive"
mkdir -p "$folder"/{bin,lib,python}
cp -r "$root/python/kvactor" "$root/tests/cuda/pytorch" "$root"/bench/{first_token,model_slowdown}.py "$folder/python"
ln -s ../../bin "$folder/python/kvactor/bin"
install -m 755 "$root/scripts/gpu_run.sh" "$folder/run"
install -m 644 "$root/LICENSE" "$folder"
for program in "${programs[@]}"; do
  add "$built/$program" "$program"
  libraries=$(libraries_of "$built/$program")
  while read -r name path; do
    [[ -f $path ]] || fail "$program needs $name, which is $path"
    [[ -e $folder/lib/$name ]] || add "$path" "lib/$name"
  done <<<"$libraries"
done

for program in "${programs[@]}"; do
  libraries=$(libraries_of "$folder/$program")
  while read -r name path; do
    [[ $path -ef $folder/lib/$name ]] || fail "$program takes $name from outside the folder: $path"
  done <<<"$libraries"
done

tar -czf "$archive" -C "$root/dist" kvactor-gpu
size_kib=$(du -k --apparent-size "$archive" | cut -f 1)
((size_kib < limit_mib * 1024)) ||
  fail "$archive has $((size_kib / 1024)) MiB, and must stay under $limit_mib"

glibc=$({
  echo "$oldest_glibc"
  objdump -p "$folder"/{bin,lib}/* "$folder/$extension" | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p'
} | sort -V | tail -n 1)
[[ $glibc == "$oldest_glibc" ]] ||
  say "warning: for hosts with glibc $oldest_glibc, build on one, such as Debian 12"
say "made $archive ($((size_kib / 1024)) MiB), for hosts with glibc $glibc or later"
