#!/usr/bin/env bash
# boot.sh BUILD [SCRIPT]: runs checks.sh, or another script of this checkout, in a virtual machine
# that has Soft-RoCE devices. The machine has no network device, sees this host's /usr and the
# checkout read-only, and ends by itself.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

build=$(realpath "$1")
script=$(realpath "${2:-$root/tests/rdma/checks.sh}")
limit_seconds=900
kernel=${XDG_CACHE_HOME:-$HOME/.cache}/kvactor/rdma-kernel
modules=(virtio_pci 9p 9pnet_virtio dummy crc32_generic ib_uverbs rdma_rxe)

[[ $(dpkg --print-architecture) == amd64 ]] || fail "test rdma needs Debian on x86-64"
need_packages qemu-system-x86 busybox-static kmod xz-utils iproute2 ibverbs-providers libucx0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian's kernel is only unpacked. Installing it would change how this host boots.
fetch_kernel() {
  local package version file tree=$work/package made=$work/kernel
  package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" {print $2; exit}')
  say "fetching $package"
  (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package") ||
    fail "could not download Debian's kernel: run apt-get update, and try again"
  dpkg-deb --extract "$work"/*.deb "$tree"
  [[ -d $tree/lib ]] || ln -s usr/lib "$tree/lib"
  version=$(ls "$tree/lib/modules")
  PATH+=:/usr/sbin
  depmod --basedir "$tree" "$version"

  mkdir -p "$made/modules"
  cp "$tree/boot/vmlinuz-$version" "$made/vmlinuz"
  # The numbers keep the order in which the modules must be loaded.
  local number=100
  for file in $(modprobe --dirname "$tree" --set-version "$version" --show-depends \
    --all "${modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
    number=$((number + 1))
    xz --decompress --force --stdout "$file" >"$made/modules/$number.ko"
  done
  mkdir -p "$(dirname "$kernel")"
  mv --no-target-directory "$made" "$kernel"
}

make_initramfs() {
  local tree=$work/initramfs
  mkdir -p "$tree/etc"
  cp -r "$kernel/modules" "$tree"
  cp -r /etc/libibverbs.d "$tree/etc"
  cp "$(command -v busybox)" "$root/tests/rdma/init" "$tree"
  printf 'root=%q build=%q script=%q\n' "$root" "$build" "$script" >"$tree/paths"
  (cd "$tree" && find . | busybox cpio -o -H newc) >"$work/initramfs.cpio" 2>/dev/null
}

[[ -d $kernel ]] || fetch_kernel
make_initramfs
shared=security_model=none,readonly=on,multidevs=remap
timeout --foreground --kill-after 10 "$limit_seconds" \
  qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2048 -nic none -nodefaults -display none \
  -serial stdio -no-reboot -kernel "$kernel/vmlinuz" -initrd "$work/initramfs.cpio" \
  -append 'console=ttyS0 quiet loglevel=2 panic=-1 mitigations=off' \
  -virtfs "local,path=/usr,mount_tag=usr,$shared" \
  -virtfs "local,path=${root//,/,,},mount_tag=checkout,$shared" </dev/null | tee "$work/console" ||
  fail "the virtual machine failed, or did not end within $limit_seconds s"
grep -q '^guest: exit status 0' "$work/console" || fail "the checks in the virtual machine failed"
