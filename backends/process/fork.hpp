#pragma once

#include <cstdint>
#include <mutex>
#include <utility>

namespace kvactor::backends {

/// Detects that an object was inherited through `fork`. A forked child has the parent's objects but
/// not its threads, so it must neither lock, wait for nor destroy them.
class ForkDetector {
 public:
  ForkDetector();

  /// Whether this process is a fork of the one that made the object.
  [[nodiscard]] bool is_inherited() const noexcept;

 private:
  std::uint64_t forks_;
};

/// Takes an object and never destroys it.
template <class T>
void leak(T object) {
  union Forever {
    explicit Forever(T&& from) : kept(std::move(from)) {}
    ~Forever() {}  // NOLINT(modernize-use-equals-default): that would be deleted
    T kept;
  } const forever(std::move(object));
}

/// Holds off `fork` during calls into a library whose locks a child would find taken for good. Any
/// number of threads may hold one at once. It must not be nested, or made under a `ForkGuard`.
class ForkHold {
 public:
  ForkHold();
  ForkHold(const ForkHold&) = delete;
  ForkHold& operator=(const ForkHold&) = delete;
  ~ForkHold();
};

/// Holds off `fork`, so that a child never inherits something that is only half set up.
class ForkGuard {
 public:
  ForkGuard();

  /// Registers a descriptor that a forked child closes at once.
  void close_in_children(int descriptor);
  /// Closes a registered descriptor.
  void close(int descriptor);
  /// Unregisters a descriptor that a library is about to close, under this guard.
  void forget(int descriptor);

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace kvactor::backends
