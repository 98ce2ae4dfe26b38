#include "actors/store/state.hpp"

#include "core/model/refusal.hpp"

namespace kvactor::actors {

bool StoreState::is_due(core::Time when) const {
  if (when <= now()) return true;
  actor.tick_by(when);
  return false;
}

Status StoreState::availability() const {
  if (health && polling_since && now() >= *polling_since + store_request_timeout) {
    return core::refuse(Code::unreachable, "the store (store.url \"{}\") does not answer",
                        setup.url);
  }
  return health;
}

bool StoreState::is_readable(const StoreCache& cache) const {
  return !cache.is_closed && (!cache.is_behind || cache.unlisted_removals) && cache.listed_at &&
         now() < *cache.listed_at + store_listing_lifetime && availability();
}

Status StoreState::explain(const char* action, const Status& failure) {
  // `sdk_timeout` would say that the caller's own deadline has passed.
  const Code code = failure.code() == Code::sdk_timeout ? Code::unreachable : failure.code();
  Status named = core::refuse(code, "could not {} the store (store.url \"{}\"): {}", action,
                              setup.url, failure.message());
  if (!is_draining && reported_.insert(code).second) {
    setup.warn(named.message() + "; this node goes on, tries again, and counts later failures");
  }
  return named;
}

void StoreState::report_damage(std::uint64_t count) {
  counters().store_checksum_failures.add(count);
  if (count == 0 || !reported_.insert(Code::checksum_mismatch).second) return;
  setup.warn(fmt::format(
      "the store (store.url \"{}\") has a damaged object; this node leaves out such blocks, and "
      "counts later ones",
      setup.url));
}

void StoreState::wait(Duration timeout, std::function<bool()> is_ready,
                      std::function<void()> then) {
  waiters_.add(core::deadline_after(now(), timeout), std::move(is_ready),
               [then = std::move(then)](bool /*is_ready*/) { then(); });
  wake();
}

void StoreState::wake_waiters() {
  waiters_.wake(now());
  actor.arm(waiters_.deadlines());
}

}  // namespace kvactor::actors
