#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "actors/base/pool_lease.hpp"
#include "actors/store/survey.hpp"

namespace kvactor::actors {

/// Reads parts from the store into the pool, each once however many loads want it.
///
/// A range's parts are reserved in the directory before the index is believed, and are committed
/// like those of a save. So a removal either comes before the reservation, and then the index lacks
/// the part, or after it, and then voids it.
class StoreReads {
 public:
  /// `failed` is called when the store has not answered a read.
  StoreReads(StoreState& state, StoreSurvey& survey, const core::store::ReadLimits& limits,
             std::function<void()> failed);
  StoreReads(const StoreReads&) = delete;
  StoreReads& operator=(const StoreReads&) = delete;
  /// Cancels the requests in flight.
  ~StoreReads();

  void restore(const StoreCachePointer& cache, const messages::Restore& restore,
               const Reply<pb::Codes>& answer);
  void advance();

 private:
  /// What one `Restore` has got so far.
  struct Request {
    std::vector<Code> codes;
    std::size_t missing = 0;
    bool is_over = false;
  };
  /// An item of a request.
  struct Waiter {
    std::shared_ptr<Request> request;
    std::size_t item = 0;
  };
  struct Read {
    StoreCachePointer cache;
    std::uint64_t epoch = 0;
    bool may_wait = true;
    /// The parts that are neither read nor given up.
    core::store::Range range;
    /// Set once the read has begun.
    core::WriteId write = 0;
    std::uint64_t size_bytes = 0;
    /// Set while the read waits for slots, or has some.
    std::shared_ptr<PoolLease> slots{};
    bool is_in_request = false;
    std::shared_ptr<std::atomic<bool>> is_cancelled = std::make_shared<std::atomic<bool>>(false);
  };
  using ReadPointer = std::shared_ptr<Read>;
  using WaiterKey = std::tuple<core::CacheId, std::uint64_t, core::store::PartKey>;

  static WaiterKey key_of(const Read& read, const core::store::Location& location);
  static std::vector<core::Item> items_of(std::span<const core::store::Location> range);

  [[nodiscard]] bool is_wanted(const Read& read) const;
  void cancel_unwanted();
  void reserve(const ReadPointer& read);
  void take_slots(const ReadPointer& read);
  void fill(const ReadPointer& read, core::Grant slots);
  void commit(const ReadPointer& read, const core::store::Range& filled, std::vector<Code> codes);
  /// Tells the waiters of these parts.
  void settle(const Read& read, std::span<const core::store::Location> parts,
              std::span<const Code> codes);
  void give_up(const Read& read, std::span<const core::store::Location> parts);
  static void unreserve(const Read& read, std::span<const core::store::Location> parts);
  /// Gives up the parts that are left. A request in flight keeps its slots until it returns.
  void end(const ReadPointer& read);
  void give_share_back(const Read& read);

  StoreState& state_;
  StoreSurvey& survey_;
  const core::store::ReadLimits limits_;
  const std::function<void()> failed_;
  std::list<ReadPointer> queued_;
  std::list<ReadPointer> running_;
  /// Of the running reads and those that were cancelled, whose slots come back when they return.
  std::size_t requests_ = 0;
  std::uint64_t slots_bytes_ = 0;
  /// Each part of a queued or running read has an entry.
  absl::flat_hash_map<WaiterKey, std::vector<Waiter>> waiters_;
};

}  // namespace kvactor::actors
