#include "backends/memory/shared_memory.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <thread>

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

/// Makes a memfd whose size cannot change, and maps it. Returns as `Mapping::map` does.
const char* make_and_map(const char* name, std::size_t size_bytes, Descriptor& memfd,
                         Mapping& mapping) {
  memfd = Descriptor([name] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!memfd) return "memfd_create";
  if (ftruncate(memfd.get(), static_cast<off_t>(size_bytes)) != 0 ||
      fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return "sizing its memfd";
  }
  return mapping.map(memfd.get(), size_bytes, PROT_READ | PROT_WRITE);
}

/// Faults pages in by reading them. It must not write, since others may be writing there.
void touch(std::span<std::byte> stretch) {
  for (std::size_t offset = 0; offset < stretch.size(); offset += page_bytes) {
    (void)*reinterpret_cast<volatile unsigned char*>(&stretch[offset]);
  }
}

struct SharedIndex final : core::IndexMemory {
  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping.bytes(); }
  [[nodiscard]] int descriptor() const override { return memfd.get(); }

  bool commit(std::span<std::byte> stretch, bool on_huge_pages) override {
    const std::size_t begin = offset_of(stretch);
    for (std::size_t page = begin / huge_page_bytes * huge_page_bytes;
         on_huge_pages && page < begin + stretch.size(); page += huge_page_bytes) {
      if (!allocate(0, page, page_bytes)) return false;
      touch(bytes().subspan(page, 1));
      madvise(&bytes()[page], huge_page_bytes, advice_collapse);
    }
    return allocate(0, begin, stretch.size());
  }

  void discard(std::span<std::byte> stretch) override {
    allocate(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(stretch), stretch.size());
  }

  [[nodiscard]] std::size_t offset_of(std::span<std::byte> stretch) const {
    return static_cast<std::size_t>(stretch.data() - bytes().data());
  }
  bool allocate(int mode, std::size_t offset, std::size_t size_bytes) {
    return fallocate(memfd.get(), mode, static_cast<off_t>(offset),
                     static_cast<off_t>(size_bytes)) == 0;
  }

  /// Only the owner keeps it.
  Descriptor memfd;
  Mapping mapping;
};

class BorrowedMemory final : public core::PoolMemory {
 public:
  Status map(int pool, int index, bool is_writable) {
    is_writable_ = is_writable;
    Status status = map_sealed(mapping_, pool, is_writable ? PROT_READ | PROT_WRITE : PROT_READ);
    return status ? map_sealed(index_->mapping, index, PROT_READ) : status;
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping_.bytes(); }
  [[nodiscard]] bool is_writable() const override { return is_writable_; }
  [[nodiscard]] core::IndexMemory* index() const override { return index_.get(); }

  bool fault_in_next() override { return false; }

  /// Waits for the owner, which faults its pool in from the start. Pages that this process faulted
  /// in would be small ones, and would count against its own memory limit.
  void fault_in_front(std::size_t size_bytes) override {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point limit = Clock::now() + std::chrono::seconds(1);
    std::byte* const last_page = &bytes()[(size_bytes - 1) / page_bytes * page_bytes];
    unsigned char state = 0;
    while (!has_owner_stalled_ && mincore(last_page, 1, &state) == 0 && (state & 1U) == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      has_owner_stalled_ = Clock::now() >= limit;
    }
  }

 private:
  static Status map_sealed(Mapping& mapping, int descriptor, int protection) {
    // Reading past the end of a file that has shrunk raises SIGBUS.
    const int seals = fcntl(descriptor, F_GET_SEALS);
    struct stat status {};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(descriptor, &status) != 0) {
      return {Code::invalid_argument, "a neighbour's pool is not sealed against shrinking"};
    }
    if (const char* step = mapping.map(descriptor, status.st_size, protection)) {
      return core::refuse_errno(errno, Code::out_of_resources,
                                "cannot map a neighbour's pool of {} bytes: {}", status.st_size,
                                step);
    }
    return {};
  }

  Mapping mapping_;
  std::unique_ptr<SharedIndex> index_ = std::make_unique<SharedIndex>();
  bool is_writable_ = false;
  std::atomic<bool> has_owner_stalled_ = false;
};

class SharedMemory final : public core::PoolMemory {
 public:
  Status map(std::size_t size_bytes, std::size_t index_bytes, MemoryClaim claim) {
    claim_ = std::move(claim);
    const char* step = make_and_map("kvactor-pool", size_bytes, memfd_, mapping_);
    if (step == nullptr && index_bytes != 0) {
      index_ = std::make_unique<SharedIndex>();
      step = make_and_map("kvactor-index", index_bytes, index_->memfd, index_->mapping);
    }
    if (step == nullptr) return {};
    return core::refuse_errno(errno, Code::out_of_resources,
                              "no pool of {} bytes (memory.size): {}", size_bytes, step);
  }

  [[nodiscard]] core::IndexMemory* index() const override { return index_.get(); }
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
  MemoryClaim claim_;
  Descriptor memfd_;
  Mapping mapping_;
  std::unique_ptr<SharedIndex> index_;
  std::mutex faulting_mutex_;
  std::atomic<std::size_t> faulted_ = 0;
};

/// A memfd past this size would get the host process killed by SIGXFSZ.
std::uint64_t file_size_limit() {
  rlimit files{};
  return getrlimit(RLIMIT_FSIZE, &files) == 0 ? files.rlim_cur : UINT64_MAX;
}

}  // namespace

Result<std::shared_ptr<core::PoolMemory>> map_shared_memory(std::uint64_t size_bytes,
                                                            std::uint64_t index_bytes) {
  auto memory = std::make_shared<SharedMemory>();
  if (size_bytes != 0) {
    // Too large a pool would get the host killed once it is faulted in.
    Result<MemoryClaim> claim = MemoryClaim::make(size_bytes);
    if (!claim) return claim.status();
    const std::uint64_t limit_bytes = file_size_limit();
    if (size_bytes > limit_bytes) {
      return core::refuse(Code::out_of_resources,
                          "memory.size is {} bytes, past the file size limit (ulimit -f) of {}",
                          size_bytes, limit_bytes);
    }
    Status status = memory->map(size_bytes, std::min(index_bytes, limit_bytes), std::move(*claim));
    if (!status) return status;
  }
  return std::shared_ptr<core::PoolMemory>(std::move(memory));
}

Result<std::shared_ptr<core::PoolMemory>> map_borrowed_memory(int pool, int index,
                                                              bool is_writable) {
  auto memory = std::make_shared<BorrowedMemory>();
  if (Status status = memory->map(pool, index, is_writable); !status) return status;
  return std::shared_ptr<core::PoolMemory>(std::move(memory));
}

}  // namespace kvactor::backends
