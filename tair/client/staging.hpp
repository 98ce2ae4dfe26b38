#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::tair {

/// The memory that files are read into and written from. A worker that hangs keeps its share, so
/// the limit also bounds the work that callers have given up on.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  /// The smallest allocation. Memory of this size is reused.
  static constexpr std::uint64_t window_bytes = 16_MiB;

  /// Waits for room, and returns null at the time `limit`. A size above the whole limit is granted
  /// when nothing else is taken.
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

/// Makes staging the source of a load or the sink of a save. It holds the call's blocks end to end,
/// whatever their keys. Requires a cache of one part.
actors::MakeProvider staging_provider(std::shared_ptr<std::byte> staging,
                                      std::uint64_t block_bytes);

}  // namespace kvactor::tair
