#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/cluster/parcels.hpp"
#include "core/copy/copy_plan.hpp"
#include "core/devices/host.hpp"

namespace kvactor::core::cluster {

/// A copy out of a neighbour's pool. Several lanes share it, and each takes one chunk at a time.
/// It ends when the last of them lets go of it.
class PoolCopy {
 public:
  using Ended = std::function<void(Code code, std::uint64_t size_bytes)>;

  PoolCopy(std::span<const Run> runs, Ended ended)
      : chunks_(chunks_of(runs, CopyPlan::chunk_bytes)), ended_(std::move(ended)) {
    for (const Run& run : runs) size_bytes_ += run.size_bytes;
  }
  PoolCopy(const PoolCopy&) = delete;
  PoolCopy& operator=(const PoolCopy&) = delete;
  ~PoolCopy() { ended_(copied_ == chunks_.size() ? Code::ok : failure_.load(), size_bytes_); }

  [[nodiscard]] std::size_t chunks() const { return chunks_.size(); }

  /// Copies a chunk, if one is left. Returns whether the lane should come back for another.
  bool copy_next(Copier& copier) {
    const std::size_t chunk = next_++;
    if (chunk >= chunks_.size()) return false;
    if (const Code code = copier.copy(chunks_[chunk], size_bytes_); code != Code::ok) {
      failure_ = code;
      return false;
    }
    ++copied_;
    return next_ < chunks_.size();
  }

  /// No further chunk is begun.
  void abandon() { next_ = chunks_.size(); }

 private:
  const std::vector<std::vector<Run>> chunks_;
  const Ended ended_;
  std::uint64_t size_bytes_ = 0;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::size_t> copied_ = 0;
  /// If chunks are left over although none has failed, the lanes have ended.
  std::atomic<Code> failure_ = Code::shut_down;
};

}  // namespace kvactor::core::cluster
