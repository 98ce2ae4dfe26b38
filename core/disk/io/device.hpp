#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/model/part_descriptor.hpp"
#include "kvactor/result.hpp"

// What the disk tier needs from the machine. `backends` implements it, and tests replace it.

namespace kvactor::core::disk {

/// 0, or why a call failed.
using Errno = int;
inline constexpr Errno end_of_file = -1;

/// How often the tier tries a call before it gives up.
inline constexpr int attempts = 3;

enum class Access : std::uint8_t { read, write };

/// The memory for one range of a file. Addresses and sizes are multiples of a page.
using Spans = std::vector<std::span<std::byte>>;

/// An open file. Its calls block, and any thread may make them.
class File {
 public:
  virtual ~File() = default;

  /// A read that meets the end of the file keeps what it got, and returns `end_of_file`.
  virtual Errno read_or_write(Access access, std::uint64_t offset,
                              const Spans& memory) noexcept = 0;
  /// Makes what was written survive a loss of power.
  virtual Errno sync() noexcept = 0;
  /// Whether the file has been unlinked. It can still be read and written.
  [[nodiscard]] virtual bool is_deleted() const noexcept = 0;
  /// A file that grows gets its blocks now, if it can. Shortening one does not count as modifying
  /// it, since that time dates records of format 1.
  virtual Errno resize(std::uint64_t size_bytes) noexcept = 0;
  /// The file descriptor, for io_uring and cuFile.
  [[nodiscard]] virtual int descriptor() const noexcept = 0;
};

/// A folder that this process alone uses. Its calls block, and one thread makes them at a time.
class Folder {
 public:
  struct Opened {
    std::shared_ptr<File> file;
    std::uint64_t size_bytes = 0;
    WallTime modified_at{};
  };

  virtual ~Folder() = default;

  virtual Result<std::vector<std::string>> list() = 0;
  virtual Result<Opened> open(const std::string& name) = 0;
  /// Creates an empty file. Fails if the name is taken.
  virtual Errno create(const std::string& name, std::shared_ptr<File>& created) noexcept = 0;
  /// Fails if the new name is taken.
  virtual Errno rename(const std::string& from, const std::string& to) noexcept = 0;
  /// Succeeds if there is no such file afterwards.
  virtual Errno erase(const std::string& name) noexcept = 0;
  /// Makes the changes of names survive a loss of power.
  virtual Errno sync() noexcept = 0;
  /// The file system's free space, or UINT64_MAX if it does not say.
  virtual std::uint64_t free_bytes() noexcept = 0;
};

/// One read or write of a range of a file.
struct IoRequest {
  Access access = Access::read;
  std::shared_ptr<File> file{};
  std::uint64_t offset = 0;
  Spans memory{};

  /// Blocks until it is done.
  [[nodiscard]] Errno run() const { return file->read_or_write(access, offset, memory); }
};

/// Keeps many requests in flight from one thread.
class Ring {
 public:
  struct Finished {
    std::uint64_t id = 0;
    Errno error = 0;
  };

  virtual ~Ring() = default;

  /// The caller chooses an id that no other request in flight has.
  virtual void start(std::uint64_t id, IoRequest request) = 0;
  /// Whether `reap` has returned every request that was started.
  [[nodiscard]] virtual bool is_idle() const = 0;
  /// Returns the requests that have finished. If none has, it first waits for one, or for `wake`.
  virtual std::vector<Finished> reap() = 0;

  // Any thread may call these two.
  virtual void wake() noexcept = 0;
  /// Whether the ring has stopped working, so that `start` blocks until its request is done.
  [[nodiscard]] virtual bool is_broken() const noexcept = 0;
};

}  // namespace kvactor::core::disk
