#include <list>
#include <map>

#include "actors/base/actor.hpp"
#include "core/disk/locate.hpp"
#include "core/disk/tier.hpp"
#include "core/model/limits.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::actors {
namespace {

using core::Store;
using messages::items_of;
using messages::Leased;

/// Owns a node's pool, and the index of its disk. It lends slots to transfers and never copies for
/// them.
class Storage final : public Actor<messages::StorageActor> {
 public:
  Storage(caf::actor_config& config, std::shared_ptr<core::PoolMemory> memory,
          std::unique_ptr<Store> store, std::unique_ptr<core::disk::Setup> disk,
          std::shared_ptr<core::Counters> counters)
      : Actor(config, "storage"),
        counters_(std::move(counters)),
        memory_(std::move(memory)),
        store_(std::move(store)),
        disk_setup_(std::move(disk)) {}

  void on(const messages::AddCache& cache) {
    store_->add_cache(cache.cache, cache.part_bytes, cache.epoch);
    if (cache.cache == directories_.size()) directories_.emplace_back();
    directories_[cache.cache] = cache.meta_lookup;
    if (disk_) disk_->add_cache(cache.cache, cache.identity, cache.part_bytes.size());
    announce_evictions();
  }

  void on(messages::RemoveCache request, const Reply<>& answer) {
    closing_.emplace(request.cache, answer);
    empty_pool_of(request.cache);
  }

  core::disk::Holdings on(const messages::ListHoldings& request) {
    return disk_->catalog().list(request.identity);
  }

  void on(messages::Allocate& request, const Reply<Leased>& answer) {
    Waiter waiter{std::move(request), answer};
    if (!serve(waiter)) waiters_.push_back(std::move(waiter));
  }

  Leased on(const messages::Pin& request) {
    if (request.epoch != store_->epoch(request.cache)) return {Code::voided, {}};
    Leased leased{Code::ok, store().pin(request.lease, request.cache, request.items)};
    if (disk_) tick_soon();
    return leased;
  }

  messages::Fetching on(const messages::Fetch& request) {
    if (request.epoch != store_->epoch(request.cache)) return {Code::voided};
    if (!disk_) return {};
    std::vector<core::Item> items = disk_->within_reach(request.cache, request.items, {});
    if (items.empty()) return {};
    disk_->fetcher().begin({request.fetch, request.cache, request.may_wait, items});
    tick_soon();
    return {Code::ok, std::move(items)};
  }

  void on(const messages::Collect& request, const Reply<Leased>& answer) {
    disk_->fetcher().collect(request.fetch, request.lease, [answer](auto next) {
      answer({Code::ok, std::move(next.grant), std::move(next.codes)});
    });
    advance_disk();
  }

  core::Located on(const messages::Locate& request) {
    if (request.epoch != store_->epoch(request.cache)) return {};
    return core::disk::locate(store_->inventory(), disk_->catalog(), disk_->space(),
                              disk_->fetcher(), request.cache, request.items);
  }

  pb::Codes on(const messages::Confirm& request) {
    return messages::codes_reply(
        core::disk::confirm(store_->inventory(), disk_->catalog(), request.cache, request.parts));
  }

  pb::Codes on(const pb::Publish& request) {
    std::vector<Code> codes = messages::codes_of(request);
    store().publish(request.lease(), request.write(), codes);
    announce_evictions();
    use_freed_room();
    return messages::codes_reply(codes);
  }

  pb::Codes on(const pb::Release& request) {
    const core::LeaseId lease = request.lease();
    std::erase_if(waiters_, [&](const Waiter& each) { return each.request.demand.lease == lease; });
    if (disk_) disk_->abandon(lease);
    const std::vector<Code> codes = store_->release(lease);
    use_freed_room();
    return messages::codes_reply(codes);
  }

  /// This may run on the thread of the match's caller, so the work is put off until it matters.
  pb::Done on(pb::Found& notice) {
    found_weight_ += messages::weight_of(notice);
    found_.push_back(std::move(notice));
    if (found_weight_ >= core::batch_items) tick_soon();
    return {};
  }

  void on(const pb::Flush& request, const Reply<pb::Flushed>& answer) {
    const auto then = [answer](const Status& status, std::uint64_t dropped_parts) {
      auto flushed = messages::status_reply<pb::Flushed>(status);
      flushed.set_dropped_parts(dropped_parts);
      answer(std::move(flushed));
    };
    if (disk_) {
      disk_->flush(
          {request.context().operation_id(), cache_of(request), request.with_spills(), then});
      advance_disk();
    } else {
      then({}, 0);
    }
  }

  void on(const pb::Park& notice) {
    store_->park(notice.lease());
    use_freed_room();
  }

  pb::Done on(const pb::Protect& notice) {
    store().protect(cache_of(notice), items_of(notice), notice.claimant());
    return {};
  }

  pb::Done on(const pb::Served& notice) {
    store().record_request(cache_of(notice), items_of(notice), notice.known_blocks());
    advance_disk();
    return {};
  }

  pb::Done on(const pb::Drop& request) {
    store_->remove(cache_of(request), items_of(request));
    if (disk_) disk_->catalog().remove(cache_of(request), items_of(request));
    advance_disk();
    return {};
  }

  pb::Done on(const pb::RaiseEpoch& request) {
    store_->reset(cache_of(request), request.epoch());
    if (disk_) disk_->catalog().reset(cache_of(request), {request.epoch(), request.epoch_id()});
    tick_soon();
    return {};
  }

  void on(const pb::Note& notice) {
    if (!disk_ || notice.epoch() != store_->epoch(cache_of(notice))) return;
    disk_->catalog().set_mark(cache_of(notice), {notice.count(), notice.id()});
    advance_disk();
  }

  void on(const messages::Call& ended) {
    ended.function();
    advance_disk();
    if (!waiters_.empty() || !closing_.empty()) tick_soon();
  }

  Store::Usage on(messages::Measure) {
    Store::Usage usage = store_->usage();
    if (disk_) usage.leases += disk_->open_requests();
    return usage;
  }

  void on(messages::Close order) { close(order.patience); }
  void on(messages::Tick) { catch_up(); }

 private:
  /// There is at most one for each admitted operation.
  struct Waiter {
    messages::Allocate request;
    Reply<Leased> answer;
  };

  void on_start() override {
    if (disk_setup_) start_disk(std::move(*std::exchange(disk_setup_, nullptr)));
  }

  void on_exit() override {
    waiters_.clear();
    closing_.clear();
    directories_.clear();
    disk_.reset();
    store_ = nullptr;
    memory_ = nullptr;
  }

  /// A transfer that is still in flight when this actor has died keeps the pool.
  void start_disk(core::disk::Setup setup) {
    const auto post = [self = handle(), memory = memory_](std::function<void()> function) {
      tell(self, messages::Call{std::move(function)});
    };
    disk_.emplace(*store_, std::move(setup), post);
    advance_disk();
  }

  template <class Message>
  static core::CacheId cache_of(const Message& message) {
    return static_cast<core::CacheId>(message.cache());
  }

  /// The store, once it has heard of every match so far.
  Store& store() {
    for (const pb::Found& notice : found_) store_->protect(cache_of(notice), items_of(notice));
    found_.clear();
    found_weight_ = 0;
    return *store_;
  }

  void advance_disk() {
    if (!disk_) return count_usage();
    store();
    if (disk_->advance()) tick_soon();
    announce_evictions();
    if (disk_->deliver()) tick_soon();
    if (is_closing_ && disk_->wind_down()) quit();
  }

  void close(Duration patience) {
    is_closing_ = true;
    if (!disk_) {
      quit();
      return;
    }
    const auto give_up = [this] { disk_->stop_spilling(); };
    tell_at(now() + patience, handle(), messages::Call{give_up});
    advance_disk();
  }

  /// Returns false if the request has to wait.
  bool serve(const Waiter& waiter) {
    Leased leased;
    const Store::Verdict verdict = store().allocate(waiter.request.demand, leased.grant);
    announce_evictions();
    if (verdict == Store::Verdict::again) {
      tick_soon();
      return false;
    }
    if (verdict == Store::Verdict::wait && waiter.request.may_wait) return false;
    if (verdict != Store::Verdict::granted) {
      leased.code = verdict == Store::Verdict::no_space ? Code::no_space : Code::overloaded;
    }
    waiter.answer(std::move(leased));
    return true;
  }

  /// In a message of its own, so that no answer waits for it.
  void use_freed_room() {
    count_usage();
    if (disk_ || !waiters_.empty() || !closing_.empty()) tick_soon();
  }

  /// Oldest first, but one that cannot be served does not hold up one that can.
  void catch_up() {
    ticked();
    store().sweep();
    if (store_->needs_sweep()) {
      tick_soon();
    } else {
      finish_closing();
    }
    advance_disk();
    for (auto waiter = waiters_.begin(); waiter != waiters_.end(); ++waiter) {
      if (serve(*waiter)) {
        waiters_.erase(waiter);
        use_freed_room();
        return;
      }
    }
  }

  /// The disk keeps its epoch and its blocks. Requests that come late find the wrong epoch.
  void empty_pool_of(core::CacheId cache) {
    store().reset(cache, store_->epoch(cache) + 1);
    tick_soon();
  }

  /// A lease or a write to the disk may keep an entry for a while, and a read may add one.
  void finish_closing() {
    std::erase_if(closing_, [this](const auto& each) {
      const auto& [cache, answer] = each;
      if (store_->inventory().entries(cache) != 0) {
        store_->reset(cache, store_->epoch(cache) + 1);
        if (store_->needs_sweep()) tick_soon();
        return false;
      }
      if (disk_) disk_->catalog().remove_cache(cache);
      directories_[cache] = nullptr;
      answer({});
      return true;
    });
  }

  /// Before any answer, so that whoever hears of a miss finds the directory up to date.
  void announce_evictions() {
    for (const auto& [cache, written] : store_->take_evicted()) {
      counters_->lost_parts.add(written.size());
      pb::Evicted notice;
      notice.set_written(messages::pack(written));
      tell(directories_[cache], std::move(notice));
    }
    count_usage();
  }

  void count_usage() {
    const Store::Usage usage = store_->usage();
    counters_->pool_used_bytes.set((usage.slabs - usage.free_slabs) *
                                   store_->inventory().pool().geometry().slab_bytes());
    counters_->pool_parts.set(usage.entries);
    counters_->pool_evictions.set(usage.evictions);
  }

  std::shared_ptr<core::Counters> counters_;
  std::shared_ptr<core::PoolMemory> memory_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<core::disk::Setup> disk_setup_;
  std::optional<core::disk::Tier> disk_;
  bool is_closing_ = false;
  std::vector<messages::MetaLookupActor> directories_;
  std::list<Waiter> waiters_;
  std::map<core::CacheId, Reply<>> closing_;
  std::vector<pb::Found> found_;
  std::size_t found_weight_ = 0;
};

}  // namespace

messages::StorageActor spawn_storage(caf::actor_system& system,
                                     std::shared_ptr<core::PoolMemory> memory,
                                     std::unique_ptr<Store> store,
                                     std::unique_ptr<core::disk::Setup> disk,
                                     std::shared_ptr<core::Counters> counters) {
  return spawn<Storage>(system, Placement::scheduler, std::move(memory), std::move(store),
                        std::move(disk), std::move(counters));
}

}  // namespace kvactor::actors
