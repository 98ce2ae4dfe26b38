#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "kvactor/export.hpp"
#include "kvactor/key.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor {
namespace detail {
struct Subscriber;
}

/// A change in what one node holds of a cache, in its pool or on its disk.
struct BlockEvent {
  /// Later releases may add kinds.
  enum class Kind : std::uint8_t {
    stored,
    evicted,  ///< From the last tier that had it.
    removed,
    cleared,  ///< Every block is gone, as after `reset`. It has no key.
  };

  Kind kind = Kind::stored;
  /// An index into `CacheSpec::parts`.
  std::uint32_t part = 0;
  Key key{};

  friend bool operator==(const BlockEvent&, const BlockEvent&) = default;
};

struct BlockEvents {
  /// Oldest first.
  std::vector<BlockEvent> events{};
  /// How many events before these were dropped for lack of room. If any were, the reader's view of
  /// the cache is out of date.
  std::uint64_t lost = 0;
};

struct SubscribeOptions {
  /// The most unread events that the subscription keeps. Beyond that it drops the oldest.
  std::size_t capacity = 65'536;
};

/// The events of a cache since `Cache::subscribe`. Copies of this handle share one queue, and
/// destroying the last copy unsubscribes. Thread-safe: each event goes to one caller of `next`.
class KVACTOR_API Subscription {
 public:
  /// An empty handle: `next` fails with `invalid_argument`.
  Subscription() = default;
  explicit Subscription(std::shared_ptr<detail::Subscriber> subscriber) noexcept
      : subscriber_(std::move(subscriber)) {}

  /// Takes all queued events. If there are none, it blocks for at most `limit`, and may return
  /// none. Fails with `shut_down` once the runtime has stopped and the queue is empty.
  Result<BlockEvents> next(Duration limit = {}) const noexcept;
  /// Drops the events. A `next` that is waiting, and every later one, ends with `cancelled`.
  void close() const noexcept;

 private:
  std::shared_ptr<detail::Subscriber> subscriber_;
};

}  // namespace kvactor
