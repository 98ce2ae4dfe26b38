#include "backends/file/posix_file.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <new>
#include <utility>

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "backends/process/fork.hpp"
#include "backends/process/standard_streams.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::backends {
namespace {

using core::disk::Access;
using core::disk::Errno;

template <class Call>
Errno uninterrupted(Call call) {
  while (call() != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

class PosixFile final : public core::disk::File {
 public:
  PosixFile(Descriptor descriptor, std::shared_ptr<DirectIo> direct)
      : descriptor_(std::move(descriptor)), direct_(std::move(direct)) {
    direct_->try_on(descriptor_.get());
  }

  Errno read_or_write(Access access, std::uint64_t offset,
                      const core::disk::Spans& memory) noexcept override try {
    bool may_be_direct = true;
    for (core::disk::Spans rest = memory; !rest.empty();) {
      const std::vector<iovec> vectors = to_iovecs(rest);
      const ssize_t moved = (access == Access::read ? preadv : pwritev)(
          descriptor(), vectors.data(), static_cast<int>(vectors.size()),
          static_cast<off_t>(offset));
      if (moved < 0) {
        const Errno error = errno;
        if (error == EINVAL && std::exchange(may_be_direct, false)) {
          direct_->turn_off(descriptor());
        } else if (error != EINTR) {
          return error;
        }
        continue;
      }
      if (moved == 0 || moved % core::page_bytes != 0) {
        return access == Access::read ? core::disk::end_of_file : ENOSPC;
      }
      drop_bytes(rest, moved);
      offset += moved;
    }
    return 0;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }

  [[nodiscard]] bool is_deleted() const noexcept override {
    struct stat status {};
    return fstat(descriptor(), &status) == 0 && status.st_nlink == 0;
  }

  Errno sync() noexcept override {
    return uninterrupted([this] { return fdatasync(descriptor()); });
  }

  Errno resize(std::uint64_t size_bytes) noexcept override {
    const auto size = static_cast<off_t>(size_bytes);
    struct stat before {};
    const bool shortens = fstat(descriptor(), &before) == 0 && size < before.st_size;
    if (!shortens) preallocate(size);
    const Errno error = uninterrupted([&] { return ftruncate(descriptor(), size); });
    if (shortens) futimens(descriptor(), std::array{before.st_atim, before.st_mtim}.data());
    return error;
  }

  [[nodiscard]] int descriptor() const noexcept override { return descriptor_.get(); }

 private:
  /// Writes into allocated blocks lie in a row, and do not wait for the file system to find room.
  /// If this fails, the file has holes instead, and the writes report any lack of room. On tmpfs it
  /// would only take memory early.
  void preallocate(off_t size) const {
    struct statfs file_system {};
    if (fstatfs(descriptor(), &file_system) == 0 && file_system.f_type != TMPFS_MAGIC) {
      fallocate(descriptor(), 0, 0, size);
    }
  }

  Descriptor descriptor_;
  std::shared_ptr<DirectIo> direct_;
};

}  // namespace

Descriptor::Descriptor(const std::function<int()>& open) {
  int error = 0;
  {
    ForkGuard guard;
    occupy_closed_streams();
    descriptor_ = open();
    error = errno;
    if (descriptor_ >= 0) guard.close_in_children(descriptor_);
  }
  errno = error;
}

Descriptor::Descriptor(Descriptor&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) ForkGuard().close(descriptor_);
}

std::string path_of(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

std::vector<std::string> names_in(const std::string& folder, int* error) {
  std::vector<std::string> names;
  std::error_code failure;
  for (std::filesystem::directory_iterator next(folder, failure), end; !failure && next != end;
       next.increment(failure)) {
    names.push_back(next->path().filename());
  }
  if (error != nullptr) *error = failure.value();
  return names;
}

Errno lock(const Descriptor& descriptor) {
  constexpr int pause_ms = 10;
  for (int waited_ms = 0; flock(descriptor.get(), LOCK_EX | LOCK_NB) != 0; waited_ms += pause_ms) {
    if (errno != EWOULDBLOCK || waited_ms == 1000) return errno;
    poll(nullptr, 0, pause_ms);
  }
  return 0;
}

void DirectIo::try_on(int descriptor) {
  if (is_refused_) return;
  if (fcntl(descriptor, F_SETFL, O_DIRECT) != 0) {
    refused();
  } else if (!is_tried_.exchange(true)) {
    on_change_(true);
  }
}

void DirectIo::turn_off(int descriptor) {
  fcntl(descriptor, F_SETFL, 0);
  refused();
}

void DirectIo::refused() {
  if (!is_refused_.exchange(true)) on_change_(false);
}

std::shared_ptr<core::disk::File> make_file(Descriptor descriptor,
                                            std::shared_ptr<DirectIo> direct) {
  return std::make_shared<PosixFile>(std::move(descriptor), std::move(direct));
}

std::vector<iovec> to_iovecs(const core::disk::Spans& memory) {
  std::vector<iovec> vectors(std::min<std::size_t>(memory.size(), IOV_MAX));
  for (std::size_t i = 0; i < vectors.size(); ++i)
    vectors[i] = {memory[i].data(), memory[i].size()};
  return vectors;
}

void drop_bytes(core::disk::Spans& memory, std::size_t size_bytes) {
  auto first = memory.begin();
  for (; first != memory.end() && first->size() <= size_bytes; ++first) size_bytes -= first->size();
  if (first != memory.end()) *first = first->subspan(size_bytes);
  memory.erase(memory.begin(), first);
}

}  // namespace kvactor::backends
