#include "runtime/wiring/cache_table.hpp"

#include <utility>

#include "actors/base/send.hpp"
#include "actors/cluster/member.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::detail {
namespace {

/// An id is given out again only after thousands of others, so no message still names its last
/// cache.
constexpr std::size_t cache_ids = 2 * core::max_caches;

void tell_of_use(const actors::Route& route, bool is_used) {
  if (route.cluster) actors::tell(route.cluster->cache->meta_lookup, messages::Used{is_used});
}

}  // namespace

CacheTable::CacheTable(messages::StorageActor storage, std::shared_ptr<core::Counters> counters,
                       std::optional<std::map<Key, core::disk::Holdings>> holdings, bool must_ask)
    : storage_(std::move(storage)),
      counters_(std::move(counters)),
      has_disk_(holdings.has_value()),
      must_ask_(must_ask) {
  if (holdings) holdings_ = *std::move(holdings);
}

std::optional<CacheTable::Opened> CacheTable::open(const Request& request,
                                                   const core::KeepAlive& keep_alive,
                                                   std::function<void()> retry) {
  const Key& identity = request.identity;
  std::unique_lock lock(mutex_);
  if (const auto found = open_.find(identity); found != open_.end()) {
    return use(found->second, request.is_for_caller);
  }
  const bool is_unsettled = unsettled_.contains(identity);
  const bool is_unlisted = has_disk_ && must_ask_ && !holdings_.contains(identity);
  if (!is_unsettled && !is_unlisted) return add(request);
  unsettled_[identity].push_back(std::move(retry));
  lock.unlock();
  if (!is_unsettled) list_holdings(identity, keep_alive);
  return std::nullopt;
}

Status CacheTable::check_count(bool is_for_caller) const {
  if (next_id_ == cache_ids && free_ids_.empty()) {
    return {Code::overloaded, "too many caches are waiting for the disk in order to close"};
  }
  if (is_for_caller) return core::check_limit("caches", open_.size() + 1, core::max_caches);
  if (open_.size() < core::max_offered_caches) return {};
  return core::refuse(Code::overloaded,
                      "a node opens at most {} caches for others, and that many are in use",
                      core::max_offered_caches);
}

CacheTable::Opened CacheTable::add(const Request& request) {
  const Key& identity = request.identity;
  core::disk::Holdings& held = holdings_[identity];
  if (Status status = request.room ? check_count(request.is_for_caller) : request.room; !status) {
    const bool has_blocks = !held.parts.empty();
    const bool is_blank = held.epoch.counter == 0 && held.mark.count == 0 &&
                          held.store_position.count == 0 && !has_blocks;
    if (is_blank) holdings_.erase(identity);
    // Unused caches are found when one is added, which a node at its limit would never do.
    if (request.room) report_unused();
    return {.status = std::move(status), .has_blocks = has_blocks};
  }
  const bool is_id_fresh = next_id_ < cache_ids;
  const auto id = is_id_fresh ? static_cast<core::CacheId>(next_id_) : free_ids_.front();
  Entry& entry = open_.emplace(identity, Entry{request.make(id, held)}).first->second;
  if (is_id_fresh) {
    ++next_id_;
  } else {
    free_ids_.pop_front();
  }
  const std::uint64_t epoch_id = held.epoch.id;
  std::vector<core::Written> on_disk = std::move(held.parts);
  const core::disk::Mark store_position = held.store_position;
  holdings_.erase(identity);
  counters_->caches.set(open_.size());
  if (are_subscriptions_over_) entry.cache.events->close();

  const actors::Route& route = entry.cache.route;
  actors::tell(storage_, messages::AddCache{id, request.part_bytes, identity, *entry.cache.epoch,
                                            route.meta_lookup, std::move(on_disk),
                                            request.spec_text, epoch_id});
  if (route.store) {
    actors::tell(route.store.actor,
                 messages::OpenInStore{id, identity, request.part_bytes, request.spec_text,
                                       entry.cache.epoch, route.meta_lookup, store_position});
  }
  Opened opened = use(entry, request.is_for_caller);
  if (route.cluster) {
    report_unused();
    actors::tell(route.cluster->membership, messages::Share{route.cluster->cache});
  }
  return opened;
}

CacheTable::Opened CacheTable::use(Entry& entry, bool is_for_caller) {
  if (!is_for_caller) return {{}, &entry.cache};
  std::shared_ptr<void> token = entry.use.lock();
  if (!token) entry.use = token = std::make_shared<char>();
  if (!std::exchange(entry.is_used, true)) tell_of_use(entry.cache.route, true);
  return {{}, &entry.cache, std::move(token)};
}

/// A handle may be destroyed on any thread at any time, so its destructor sends no message. Unused
/// caches matter only when another is to be added, and this finds them then.
void CacheTable::report_unused() {
  for (auto& [identity, entry] : open_) {
    if (!entry.is_used || !entry.use.expired() || entry.cache.events->is_wanted()) continue;
    entry.is_used = false;
    tell_of_use(entry.cache.route, false);
  }
}

void CacheTable::list_holdings(const Key& identity, const core::KeepAlive& keep_alive) {
  actors::ask(storage_, messages::ListHoldings{identity},
              [this, keep_alive, identity](core::disk::Holdings& held) {
                settle(identity, [&] { holdings_[identity] = std::move(held); });
              });
}

void CacheTable::close(const Key& identity, const core::KeepAlive& keep_alive) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(identity);
  if (found == open_.end() || found->second.is_used) return;
  const Cache cache = std::move(open_.extract(found).mapped().cache);
  unsettled_[identity];
  must_ask_ = true;
  counters_->caches.set(open_.size());
  counters_->forget_counts_of(identity);
  lock.unlock();

  const auto removed = [this, keep_alive, identity, id = cache.route.cache](const pb::Done&) {
    settle(identity, [&] { free_ids_.push_back(id); });
  };
  actors::ask(cache.route.cluster->membership, messages::Unshare{cache.route.cluster->cache},
              removed);
}

void CacheTable::settle(const Key& identity, const std::function<void()>& note) {
  std::unique_lock lock(mutex_);
  note();
  const auto waiting = unsettled_.extract(identity);
  lock.unlock();
  for (const auto& retry : waiting.mapped()) retry();
}

std::vector<core::CacheId> CacheTable::ids() {
  const std::lock_guard lock(mutex_);
  std::vector<core::CacheId> all;
  all.reserve(open_.size());
  for (const auto& [identity, entry] : open_) all.push_back(entry.cache.route.cache);
  return all;
}

std::optional<actors::Route> CacheTable::route_of(const Key& identity) {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(identity);
  return found == open_.end() ? std::nullopt : std::optional(found->second.cache.route);
}

void CacheTable::end_subscriptions() {
  const std::lock_guard lock(mutex_);
  are_subscriptions_over_ = true;
  for (const auto& [identity, entry] : open_) entry.cache.events->close();
}

void CacheTable::stop() {
  for (const auto& [identity, entry] : std::exchange(open_, {})) {
    actors::tell_to_exit(entry.cache.route.session);
    actors::tell_to_exit(entry.cache.route.meta_lookup);
  }
  storage_ = nullptr;
}

}  // namespace kvactor::detail
