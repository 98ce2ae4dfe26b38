#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/operation/gate.hpp"

namespace kvactor::tair {

/// The memory that files are read into and written from. A call that hangs keeps its share, so the
/// limit also bounds the work that has been given up on.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  /// The least that is taken. Memory of this size is reused.
  static constexpr std::uint64_t window_bytes = 16_MiB;

  /// Null if there is no room by `limit`. More than the whole limit is given when nothing else is.
  std::shared_ptr<std::byte> take(std::uint64_t size_bytes, const detail::Gate& gate,
                                  core::Time limit);

 private:
  using Memory = std::unique_ptr<std::byte[]>;

  void give_back(Memory memory, std::uint64_t size_bytes);

  std::mutex mutex_;
  std::condition_variable freed_;
  std::uint64_t taken_bytes_ = 0;
  std::vector<Memory> spare_;
};

}  // namespace kvactor::tair
