#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kvactor/result.hpp"

// What the disk tier needs from the machine. `backends` implements it, and tests replace it.

namespace kvactor::core::disk {

/// 0, or why a call failed.
using Errno = int;
inline constexpr Errno end_of_file = -1;

enum class Access : std::uint8_t { read, write };

/// Memory for one stretch of a file. Addresses and sizes are multiples of a page.
using Spans = std::vector<std::span<std::byte>>;

/// An open file. Its calls block, and any thread may make them.
class File {
 public:
  virtual ~File() = default;

  /// A read that meets the end of the file keeps what it got, and gives `end_of_file`.
  virtual Errno transfer(Access access, std::uint64_t offset, const Spans& memory) noexcept = 0;
  /// Makes what was written survive a loss of power.
  virtual Errno sync() noexcept = 0;
  /// Whether somebody has taken its name away. It still reads and writes.
  [[nodiscard]] virtual bool is_deleted() const noexcept = 0;
  virtual Errno resize(std::uint64_t size_bytes) noexcept = 0;
  /// For rings and libraries that do the reading themselves.
  [[nodiscard]] virtual int descriptor() const noexcept = 0;
};

/// A folder that this process alone uses. Its calls block, and one thread makes them at a time.
class Folder {
 public:
  struct Opened {
    std::shared_ptr<File> file;
    std::uint64_t size_bytes = 0;
  };

  virtual ~Folder() = default;

  virtual Result<std::vector<std::string>> list() = 0;
  virtual Result<Opened> open(const std::string& name) = 0;
  /// An empty file, under a name that was free.
  virtual Errno create(const std::string& name, std::shared_ptr<File>& created) noexcept = 0;
  /// To a name that is free.
  virtual Errno rename(const std::string& from, const std::string& to) noexcept = 0;
  /// Succeeds if there is no such file afterwards.
  virtual Errno erase(const std::string& name) noexcept = 0;
  /// Makes the changes of names survive a loss of power.
  virtual Errno sync() noexcept = 0;
  /// What the file system has left. The largest number there is if it does not say.
  virtual std::uint64_t free_bytes() noexcept = 0;
};

/// One read or write of block data.
struct Transfer {
  Access access = Access::read;
  std::shared_ptr<File> file;
  std::uint64_t offset = 0;
  Spans memory;
  /// Called on the thread that saw the transfer end.
  std::function<void(Errno)> ended;
};

/// Does blocking work away from its caller.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void start(Transfer transfer) = 0;
  /// However long a task takes, it holds up no transfer.
  virtual void run(std::function<void()> task) = 0;
};

/// Keeps many transfers in flight from one thread.
class Ring {
 public:
  virtual ~Ring() = default;

  virtual void start(Transfer transfer) = 0;
  [[nodiscard]] virtual bool is_idle() const = 0;
  /// Ends the transfers that are over. If none is, it first waits for one, or for `wake`.
  virtual void reap() = 0;

  // Any thread may call these two.
  virtual void wake() noexcept = 0;
  /// It has stopped working, and `start` now blocks until the transfer has ended.
  [[nodiscard]] virtual bool is_broken() const noexcept = 0;
};

}  // namespace kvactor::core::disk
