#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/process/fork.hpp"
#include "core/observe/operation_counts.hpp"
#include "kvactor/correlation.hpp"

namespace kvactor::detail {

/// The implementation of a runtime's `Correlation`, which documents the calls. It owns each
/// thread's stack of ids, and the request callback.
class Correlator {
 public:
  Correlator();

  Status push(std::uint64_t external_id, ThreadId thread);
  Result<std::uint64_t> pop(ThreadId thread);
  Status set_callback(Correlation::Callback callback, const std::vector<OperationKind>& kinds);
  void close() { is_closed_ = true; }

  /// Chooses the external id of an operation that this thread is submitting without one.
  std::uint64_t external_id(OperationKind kind, std::uint64_t operation_id);

 private:
  /// Threads whose ids are near each other, as those of a pool are, share no lock.
  struct alignas(64) Shard {
    std::mutex mutex;
    std::map<ThreadId, std::vector<std::uint64_t>> stacks;
  };
  struct Registered {
    Correlation::Callback callback;
    std::bitset<core::operation_kinds> kinds;
  };

  [[nodiscard]] Status check_open() const;
  Shard& shard_of(ThreadId thread) {
    return shards_[static_cast<std::size_t>(thread) % shards_.size()];
  }
  std::optional<std::uint64_t> top(ThreadId thread);

  const backends::ForkDetector fork_detector_;
  const ThreadId main_thread_;
  std::atomic<bool> is_closed_{false};
  std::atomic<std::size_t> stacks_{0};
  std::array<Shard, 512> shards_;
  std::atomic<const Registered*> registered_{nullptr};
  /// Owns the callback. Only the thread that has set `registered_` writes this.
  std::unique_ptr<const Registered> owned_registered_;
};

}  // namespace kvactor::detail
