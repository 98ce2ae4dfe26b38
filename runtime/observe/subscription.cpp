#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "kvactor/cache.hpp"
#include "runtime/api/cache_state.hpp"
#include "runtime/api/failures.hpp"

namespace kvactor {

struct detail::Subscriber {
  explicit Subscriber(const CacheState& cache) : gate(cache.gate), feed(cache.events) {}
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  ~Subscriber() {
    if (gate->is_inherited()) {
      backends::leak(std::move(feed));
    } else if (queue) {
      feed->unsubscribe(*queue);
    }
  }

  std::shared_ptr<Gate> gate;
  std::shared_ptr<core::EventFeed> feed;
  std::optional<core::EventFeed::Queue> queue;
};

Result<Subscription> Cache::subscribe(const SubscribeOptions& options) const noexcept {
  const std::size_t capacity = options.capacity;
  return detail::without_exceptions([&]() -> Result<Subscription> {
    if (!state_) return Status(Code::invalid_argument, "the cache is not open");
    if (state_->gate->is_inherited()) return detail::inherited_handle();
    if (capacity == 0 || capacity > core::max_buffered) {
      return core::refuse(Code::invalid_argument,
                          "a subscription has room for 1 to {} events, not {}", core::max_buffered,
                          capacity);
    }
    auto subscriber = std::make_shared<detail::Subscriber>(*state_);
    const auto queue = state_->events->subscribe(capacity);
    if (!queue) return queue.status();
    subscriber->queue = *queue;
    return Subscription(std::move(subscriber));
  });
}

void Subscription::close() const noexcept {
  if (!subscriber_ || !subscriber_->queue || subscriber_->gate->is_inherited()) return;
  subscriber_->feed->close(*subscriber_->queue);
}

Result<BlockEvents> Subscription::next(Duration limit) const noexcept {
  return detail::without_exceptions([&]() -> Result<BlockEvents> {
    if (!subscriber_ || !subscriber_->queue) {
      return Status(Code::invalid_argument, "there is no subscription");
    }
    const detail::Gate& gate = *subscriber_->gate;
    if (gate.is_inherited()) return detail::inherited_handle();
    return subscriber_->feed->next(*subscriber_->queue, [&](auto& lock, auto& changed, auto& done) {
      if (limit <= Duration::zero()) return;
      gate.wait(lock, changed, core::deadline_after(gate.now(), limit), done);
    });
  });
}

}  // namespace kvactor
