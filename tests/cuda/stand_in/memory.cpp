// Device memory and registered host memory. The host faults on any address that is meant for a GPU.

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/assert.hpp"
#include "tests/cuda/stand_in/machine.hpp"

using namespace kvactor::test::stand_in;

namespace {

constexpr std::size_t page_bytes = 4096;
/// The driver gives device memory address space of its own, in pieces of this size.
constexpr std::size_t margin_bytes = 2U << 20U;

std::byte* map(void* where, std::size_t size_bytes, int protection, int flags, int file) {
  void* mapped = mmap(where, size_bytes, protection, flags, file, 0);
  KVACTOR_ASSERT(mapped != MAP_FAILED);
  return static_cast<std::byte*>(mapped);
}

std::byte* reserve(std::size_t size_bytes) {
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return map(nullptr, size_bytes + 2 * margin_bytes, PROT_NONE, flags, -1) + margin_bytes;
}

void unreserve(void* address, std::size_t size_bytes) {
  munmap(static_cast<std::byte*>(address) - margin_bytes, size_bytes + 2 * margin_bytes);
}

std::size_t offset_in_page(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % page_bytes;
}

/// The kernel refuses to write into memory that is mapped read-only. This changes no byte there.
bool is_writable(void* address) {
  int one_int = 0;
  const int add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  return syscall(SYS_futex, &one_int, FUTEX_WAKE_OP_PRIVATE, 0, 0, address, add_nothing) >= 0;
}

cudaError_t pin(std::byte* host, std::size_t size_bytes, bool is_allocated,
                bool is_read_only = false) {
  auto& registrations = machine().registrations;
  if (range_at(registrations, host) != nullptr ||
      registrations.lower_bound(host) != registrations.lower_bound(host + size_bytes)) {
    return broke("registrations overlap", cudaErrorHostMemoryAlreadyRegistered);
  }
  std::byte* mapped = reserve(size_bytes) + offset_in_page(host);
  registrations[host] = {size_bytes, mapped, is_allocated};
  machine().mappings[mapped] = {size_bytes, host, std::nullopt, is_read_only};
  registrations_changed().notify_all();
  return cudaSuccess;
}

cudaError_t unpin(void* host, bool is_allocated) {
  const auto found = machine().registrations.find(static_cast<std::byte*>(host));
  if (found == machine().registrations.end() || found->second.is_allocated != is_allocated) {
    return broke("pinned memory was given back twice, or by the wrong call");
  }
  if (is_allocated) munmap(host, found->second.size_bytes);
  unreserve(found->second.mapped - offset_in_page(host), found->second.size_bytes);
  machine().mappings.erase(found->second.mapped);
  machine().registrations.erase(found);
  registrations_changed().notify_all();
  return cudaSuccess;
}

}  // namespace

void kvactor::test::stand_in::split_allocation(const std::byte* address) {
  const std::lock_guard lock(machine_mutex());
  auto& [begin, front] = *range_at(machine().mappings, address);
  const std::size_t offset = address - begin;
  machine().mappings[address] = {front.size_bytes - offset, front.bytes + offset, front.gpu};
  front.size_bytes = offset;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void** address, std::size_t size_bytes) {
  return api(__func__, Needs::no_capture, [&] {
    const int file = memfd_create("gpu", MFD_CLOEXEC);
    if (file < 0) return cudaErrorMemoryAllocation;
    const bool is_sized = ftruncate(file, static_cast<off_t>(size_bytes)) == 0;
    KVACTOR_ASSERT(is_sized);
    std::byte* theirs =
        map(reserve(size_bytes), size_bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, file);
    std::byte* ours = map(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file);
    close(file);
    machine().mappings[theirs] = {size_bytes, ours, current_gpu()};
    *address = theirs;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* address) {
  return api(__func__, Needs::no_capture, [&] {
    const auto found = machine().mappings.find(static_cast<std::byte*>(address));
    if (found == machine().mappings.end() || !found->second.gpu) return broke("a bad cudaFree");
    if (machine().cufile_buffers.contains(address)) broke("cuFile's memory was freed");
    run_all();
    // Only the pieces of a split allocation touch each other.
    while (auto piece = machine().mappings.extract(found->first + found->second.size_bytes)) {
      found->second.size_bytes += piece.mapped().size_bytes;
    }
    munmap(found->second.bytes, found->second.size_bytes);
    unreserve(address, found->second.size_bytes);
    machine().mappings.erase(found);
    return cudaSuccess;
  });
}

cudaError_t cudaHostRegister(void* address, std::size_t size_bytes, unsigned flags) {
  return api(__func__, Needs::no_capture, [&] {
    constexpr unsigned known =
        cudaHostRegisterPortable | cudaHostRegisterMapped | cudaHostRegisterReadOnly;
    if (address == nullptr || size_bytes == 0 || (flags & ~known) != 0) {
      return broke("bad arguments to cudaHostRegister");
    }
    if (machine().on_register) machine().on_register();
    const bool is_read_only = (flags & cudaHostRegisterReadOnly) != 0;
    if (!is_read_only && !is_writable(address)) return broke("read-only memory pinned for writing");
    return pin(static_cast<std::byte*>(address), size_bytes, false, is_read_only);
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return api(__func__, Needs::no_capture, [&] { return unpin(address, false); });
}

cudaError_t cudaHostAlloc(void** address, std::size_t size_bytes, unsigned flags) {
  return api(__func__, Needs::no_capture, [&] {
    constexpr unsigned known = cudaHostAllocPortable | cudaHostAllocMapped;
    if (size_bytes == 0 || (flags & ~known) != 0) return broke("bad arguments to cudaHostAlloc");
    *address = map(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    return pin(static_cast<std::byte*>(*address), size_bytes, true);
  });
}

cudaError_t cudaFreeHost(void* address) {
  return api(__func__, Needs::no_capture, [&] { return unpin(address, true); });
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* host, unsigned flags) {
  return api(__func__, Needs::context, [&] {
    const auto* found = range_at(machine().registrations, host);
    if (found == nullptr || flags != 0) return broke("bad arguments to cudaHostGetDevicePointer");
    *mapped = found->second.mapped + (static_cast<std::byte*>(host) - found->first);
    return cudaSuccess;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return api(__func__, Needs::context, [&] {
    const auto* mapping = range_at(machine().mappings, address);
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    if (mapping != nullptr && mapping->second.gpu) {
      attributes->type = cudaMemoryTypeDevice;
      attributes->device = mapping->second.gpu.value_or(0);
    } else if (mapping != nullptr || range_at(machine().registrations, address) != nullptr) {
      attributes->type = cudaMemoryTypeHost;
      attributes->device = 0;
    }
    return cudaSuccess;
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
