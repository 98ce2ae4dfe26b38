#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <sys/uio.h>

#include "core/disk/io/device.hpp"

namespace kvactor::backends {

/// Owns a file descriptor that no child process keeps, whether the child has called `exec` or not.
/// It never has the number of stdin, stdout or stderr.
class Descriptor {
 public:
  Descriptor() = default;
  /// Calls `open`, which returns a descriptor or -1. `errno` stays as `open` left it.
  explicit Descriptor(const std::function<int()>& open);
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  [[nodiscard]] int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

/// A path that leads to the open file, wherever it is now and whatever has taken its name.
std::string path_of(int descriptor);

/// The names in a folder, as far as it can be listed. `error`, if given, gets the `errno` or 0.
std::vector<std::string> names_in(const std::string& folder, int* error = nullptr);

/// Takes the file's exclusive `flock`, and waits up to a second for it. A process that was just
/// killed keeps its locks until its last write has landed.
core::disk::Errno lock(const Descriptor& descriptor);

/// Turns on direct I/O, which bypasses the page cache, for the files of one folder. `on_change` is
/// called for the first file that accepts direct I/O, and for the first that refuses it.
class DirectIo {
 public:
  explicit DirectIo(std::function<void(bool is_direct)> on_change)
      : on_change_(std::move(on_change)) {}

  void try_on(int descriptor);
  /// Call this when a read or write shows that the file does not support direct I/O after all.
  void turn_off(int descriptor);

 private:
  void refused();

  std::function<void(bool)> on_change_;
  std::atomic<bool> is_tried_{false};
  std::atomic<bool> is_refused_{false};
};

std::shared_ptr<core::disk::File> make_file(Descriptor descriptor,
                                            std::shared_ptr<DirectIo> direct);

/// Converts as many of the spans as one system call takes.
std::vector<iovec> to_iovecs(const core::disk::Spans& memory);
/// Removes `size_bytes` from the front of `memory`.
void drop_bytes(core::disk::Spans& memory, std::size_t size_bytes);

}  // namespace kvactor::backends
