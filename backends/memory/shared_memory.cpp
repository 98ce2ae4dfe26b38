#include "backends/memory/shared_memory.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/memory/memory_limit.hpp"
#include "backends/process/fork.hpp"
#include "core/devices/system_error.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::backends {
namespace {

using core::huge_page_bytes;
using core::page_bytes;

// Linux 5.14 and 6.1. Older headers lack the names, and older kernels refuse the calls.
constexpr int advice_populate_write = 23;
constexpr int advice_collapse = 25;

/// Owns the mapping of a memfd, which is aligned for huge pages and is left out of forked children
/// and core dumps.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (!reserved_.empty()) munmap(reserved_.data(), reserved_.size());
  }

  /// Returns null on success, or else the name of the system call that failed and set `errno`.
  const char* map(int descriptor, std::size_t size_bytes, int protection) {
    const ForkGuard guard;
    // Huge pages need an aligned address, which takes a larger reservation to find.
    std::size_t space_bytes = size_bytes + huge_page_bytes;
    void* start = mmap(nullptr, space_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return "mmap";
    reserved_ = {static_cast<std::byte*>(start), space_bytes};
    std::align(huge_page_bytes, size_bytes, start, space_bytes);
    if (mmap(start, size_bytes, protection, MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
      return "mmap";
    }
    bytes_ = {static_cast<std::byte*>(start), size_bytes};
    if (madvise(reserved_.data(), reserved_.size(), MADV_DONTFORK) != 0) return "madvise";
    madvise(start, size_bytes, MADV_DONTDUMP);
    madvise(start, size_bytes, MADV_HUGEPAGE);
    return nullptr;
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> reserved_;
  std::span<std::byte> bytes_;
};

class BorrowedMemory final : public core::PoolMemory {
 public:
  Status map(int descriptor) {
    // Reading past the end of a file that has shrunk raises SIGBUS.
    const int seals = fcntl(descriptor, F_GET_SEALS);
    struct stat status {};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(descriptor, &status) != 0) {
      return {Code::invalid_argument, "a neighbour's pool is not sealed against shrinking"};
    }
    if (const char* step = mapping_.map(descriptor, status.st_size, PROT_READ)) {
      return core::refuse_errno(errno, Code::out_of_resources,
                                "cannot map a neighbour's pool of {} bytes: {}", status.st_size,
                                step);
    }
    return {};
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping_.bytes(); }

  bool fault_in_next() override { return false; }

 private:
  Mapping mapping_;
};

class SharedMemory final : public core::PoolMemory {
 public:
  Status map(std::size_t size_bytes, MemoryClaim claim) {
    claim_ = std::move(claim);
    memfd_ =
        Descriptor([] { return memfd_create("kvactor-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    if (!memfd_) return failed("memfd_create", size_bytes);
    if (ftruncate(descriptor(), static_cast<off_t>(size_bytes)) != 0 ||
        fcntl(descriptor(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return failed("sizing its memfd", size_bytes);
    }

    if (const char* step = mapping_.map(descriptor(), size_bytes, PROT_READ | PROT_WRITE)) {
      return failed(step, size_bytes);
    }
    return {};
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping_.bytes(); }

  [[nodiscard]] int descriptor() const override { return memfd_.get(); }

  void fault_in_front(std::size_t size_bytes) override {
    while (faulted_ < size_bytes && fault_in_next()) continue;
  }

  bool fault_in_next() override {
    const std::lock_guard lock(faulting_mutex_);
    const auto stretch = bytes().subspan(
        faulted_, std::min<std::size_t>(huge_page_bytes, bytes().size() - faulted_));
    if (stretch.empty()) return false;
    // Most systems give shared memory huge pages only through `MADV_COLLAPSE`, which needs one page
    // to be present. It is also much quicker than faulting small pages in.
    touch(stretch.first(1));
    madvise(stretch.data(), stretch.size(), advice_collapse);
    if (madvise(stretch.data(), stretch.size(), advice_populate_write) != 0) {
      if (errno != EINVAL) return false;
      touch(stretch);
    }
    faulted_ += stretch.size();
    return faulted_ != bytes().size();
  }

 private:
  static Status failed(const char* step, std::size_t size_bytes) {
    return core::refuse_errno(errno, Code::out_of_resources,
                              "no pool of {} bytes (memory.size): {}", size_bytes, step);
  }

  /// Faults pages in by reading them. It must not write, since lanes may be writing there.
  static void touch(std::span<std::byte> stretch) {
    for (std::size_t offset = 0; offset < stretch.size(); offset += page_bytes) {
      (void)*reinterpret_cast<volatile unsigned char*>(&stretch[offset]);
    }
  }

  MemoryClaim claim_;
  Descriptor memfd_;
  Mapping mapping_;
  std::mutex faulting_mutex_;
  std::atomic<std::size_t> faulted_ = 0;
};

/// A memfd past the file size limit would get the host process killed by SIGXFSZ.
Status check_file_size_limit(std::uint64_t size_bytes) {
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
    // Too large a pool would get the host killed once it is faulted in.
    Result<MemoryClaim> claim = MemoryClaim::make(size_bytes);
    if (!claim) return claim.status();
    if (Status status = check_file_size_limit(size_bytes); !status) return status;
    if (Status status = memory->map(size_bytes, std::move(*claim)); !status) return status;
  }
  return std::shared_ptr<core::PoolMemory>(std::move(memory));
}

Result<std::shared_ptr<core::PoolMemory>> map_borrowed_memory(int descriptor) {
  auto memory = std::make_shared<BorrowedMemory>();
  if (Status status = memory->map(descriptor); !status) return status;
  return std::shared_ptr<core::PoolMemory>(std::move(memory));
}

}  // namespace kvactor::backends
