#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "core/model/item.hpp"

namespace kvactor::core {

/// A `retention` is a retain or a release. It waits in the queue of the lookups.
enum class Traffic : std::uint8_t { lookup, load, save, retention };

/// Loads go before saves, but a waiting save gets a turn after this many loads.
inline constexpr unsigned loads_per_save = 4;

/// The credit that an operation needs: one operation, and the bytes that it copies.
struct Credit {
  OperationId id = 0;
  Traffic traffic = Traffic::lookup;
  std::uint64_t bytes = 0;
};

/// Decides when operations may start. It counts the credits in use against the limits on operations
/// and bytes, and queues the operations that wait for a credit. The gate owns it.
class Admission {
 public:
  Admission(std::uint64_t max_operations, std::uint64_t max_bytes)
      : max_operations_(max_operations), max_bytes_(max_bytes) {}

  /// Whether so many retentions are running or waiting that no other may be queued. They can all be
  /// waiting for one frozen node, and must leave credits for other traffic.
  [[nodiscard]] bool has_most_retentions() const { return retentions_ >= max_retentions(); }
  [[nodiscard]] std::uint64_t max_retentions() const {
    return std::max<std::uint64_t>(max_operations_ / 4, 1);
  }

  void enqueue(const Credit& credit);
  void dequeue(const Credit& credit);

  /// Admits the next waiting operation, if there is credit for it. An operation that is larger than
  /// the byte limit runs alone.
  std::optional<Credit> admit();
  /// Admits a waiting operation out of turn, even past the limits.
  void force(const Credit& credit);
  void give_back(const Credit& credit);

  /// A callback that has not started yet counts as an operation.
  void add_callback() { ++operations_; }
  void start_callback() { --operations_; }

  [[nodiscard]] std::size_t waiting() const;
  [[nodiscard]] std::uint64_t operations() const { return operations_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t max_operations() const { return max_operations_; }
  [[nodiscard]] std::uint64_t max_bytes() const { return max_bytes_; }

 private:
  /// Ordered by id, which is the order of arrival.
  using Queue = std::map<OperationId, Credit>;

  Queue& queue(Traffic traffic) {
    return queues_[static_cast<std::size_t>(traffic == Traffic::retention ? Traffic::lookup
                                                                          : traffic)];
  }
  [[nodiscard]] bool fits(const Credit& credit) const;

  std::uint64_t max_operations_;
  std::uint64_t max_bytes_;
  std::uint64_t operations_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t retentions_ = 0;
  std::array<Queue, 3> queues_;
  unsigned loads_since_save_ = 0;
};

}  // namespace kvactor::core
