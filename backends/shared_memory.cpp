#include "backends/shared_memory.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backends/fork.hpp"
#include "backends/memory_limit.hpp"
#include "core/geometry.hpp"
#include "core/refusal.hpp"

namespace kvactor::backends {
namespace {

using core::huge_page_bytes;
using core::page_bytes;

// Linux 5.14 and 6.1. Older headers lack the names, and older kernels refuse the calls.
constexpr int advice_populate_write = 23;
constexpr int advice_collapse = 25;

class SharedMemory final : public core::PoolMemory {
 public:
  SharedMemory() = default;
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() override {
    if (!reserved_.empty()) munmap(reserved_.data(), reserved_.size());
    if (descriptor_ >= 0) ForkGuard().close(descriptor_);
  }

  Status map(std::size_t size_bytes) {
    ForkGuard guard;
    descriptor_ = memfd_create("kvactor-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor_ < 0) return failed("memfd_create", size_bytes);
    guard.close_in_children(descriptor_);
    if (ftruncate(descriptor_, static_cast<off_t>(size_bytes)) != 0 ||
        fcntl(descriptor_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return failed("sizing its memfd", size_bytes);
    }

    // Huge pages need an aligned address, which takes a larger reservation to find.
    std::size_t space_bytes = size_bytes + huge_page_bytes;
    void* start = mmap(nullptr, space_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return failed("mmap", size_bytes);
    reserved_ = {static_cast<std::byte*>(start), space_bytes};
    std::align(huge_page_bytes, size_bytes, start, space_bytes);
    if (mmap(start, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor_, 0) ==
        MAP_FAILED) {
      return failed("mmap", size_bytes);
    }
    bytes_ = {static_cast<std::byte*>(start), size_bytes};
    if (madvise(reserved_.data(), reserved_.size(), MADV_DONTFORK) != 0) {
      return failed("madvise", size_bytes);
    }
    madvise(start, size_bytes, MADV_DONTDUMP);
    madvise(start, size_bytes, MADV_HUGEPAGE);
    return {};
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }

  [[nodiscard]] int descriptor() const override { return descriptor_; }

  bool fault_in_next() override {
    const auto stretch =
        bytes_.subspan(faulted_, std::min<std::size_t>(huge_page_bytes, bytes_.size() - faulted_));
    if (stretch.empty()) return false;
    // Most systems give shared memory huge pages only on this request, which needs a page to start
    // from. It is also much quicker than faulting small pages in.
    touch(stretch.first(1));
    madvise(stretch.data(), stretch.size(), advice_collapse);
    if (madvise(stretch.data(), stretch.size(), advice_populate_write) != 0) {
      if (errno != EINVAL) return false;
      touch(stretch);
    }
    faulted_ += stretch.size();
    return faulted_ != bytes_.size();
  }

 private:
  static Status failed(const char* step, std::size_t size_bytes) {
    return core::refuse(Code::out_of_resources, "no pool of {} bytes (memory.size): {}: {}",
                        size_bytes, step, std::generic_category().message(errno));
  }

  /// Reads only, since lanes may be writing there.
  static void touch(std::span<std::byte> stretch) {
    for (std::size_t offset = 0; offset < stretch.size(); offset += page_bytes) {
      (void)*reinterpret_cast<volatile unsigned char*>(&stretch[offset]);
    }
  }

  int descriptor_ = -1;
  std::span<std::byte> reserved_;
  std::span<std::byte> bytes_;
  std::size_t faulted_ = 0;
};

/// Either would get the host killed: by the kernel once the pool is faulted in, or by SIGXFSZ.
Status check_limits(std::uint64_t size_bytes) {
  if (const std::uint64_t limit = memory_limit_bytes(); size_bytes >= limit) {
    return core::refuse(Code::out_of_resources,
                        "memory.size is {} bytes, but this process can have only {} in all",
                        size_bytes, limit);
  }
  if (rlimit files{}; getrlimit(RLIMIT_FSIZE, &files) == 0 && size_bytes > files.rlim_cur) {
    return core::refuse(Code::out_of_resources,
                        "memory.size is {} bytes, past the file size limit (ulimit -f) of {}",
                        size_bytes, files.rlim_cur);
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<core::PoolMemory>> map_shared_memory(std::uint64_t size_bytes) {
  auto memory = std::make_shared<SharedMemory>();
  if (size_bytes != 0) {
    if (Status status = check_limits(size_bytes); !status) return status;
    if (Status status = memory->map(size_bytes); !status) return status;
  }
  return std::shared_ptr<core::PoolMemory>(std::move(memory));
}

}  // namespace kvactor::backends
