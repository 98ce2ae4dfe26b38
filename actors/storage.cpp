#include <list>
#include <map>

#include "actors/base/actor.hpp"
#include "core/disk/locate.hpp"
#include "core/disk/tier.hpp"
#include "core/model/limits.hpp"
#include "core/pool/store.hpp"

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

 private:
  /// There is at most one for each admitted operation.
  struct Waiter {
    messages::Allocate request;
    Reply<Leased> answer;
  };

  behavior_type make_behavior() override {
    if (disk_setup_) start_disk(std::move(*std::exchange(disk_setup_, nullptr)));
    return {
        [this](const messages::AddCache& cache) {
          store_->add_cache(cache.cache, cache.part_bytes, cache.epoch);
          if (cache.cache == directories_.size()) directories_.emplace_back();
          directories_[cache.cache] = cache.meta_lookup;
          if (disk_) disk_->add_cache(cache.cache, cache.identity, cache.part_bytes.size());
          announce_evictions();
        },
        [this](messages::RemoveCache request) {
          closing_.emplace(request.cache, reply());
          empty_pool_of(request.cache);
          return Reply<>::later();
        },
        [this](const messages::ListHoldings& request) {
          *request.holdings = disk_->catalog().list(request.identity);
          return pb::Outcome();
        },
        [this](const messages::Pin& request) { return pin(request); },
        [this](const messages::Fetch& request) { return fetch(request); },
        [this](const messages::Collect& request) { return collect(request); },
        [this](const messages::Locate& request) { return locate(request); },
        [this](const messages::Confirm& request) { return confirm(request); },
        [this](messages::Allocate& request) {
          Waiter waiter{std::move(request), reply<Leased>()};
          if (!serve(waiter)) waiters_.push_back(std::move(waiter));
          return Reply<Leased>::later();
        },
        [this](const pb::Publish& request) { return publish(request); },
        [this](const pb::Park& notice) {
          store_->park(notice.lease());
          use_freed_room();
        },
        [this](const pb::Release& request) { return release(request.lease()); },
        [this](pb::Found& notice) { return note(std::move(notice)); },
        [this](const pb::Protect& notice) {
          store().protect(cache_of(notice), items_of(notice), notice.claimant());
          return pb::Outcome();
        },
        [this](const pb::Served& notice) {
          store().record_request(cache_of(notice), items_of(notice), notice.known_blocks());
          advance_disk();
          return pb::Outcome();
        },
        [this](const pb::Drop& request) {
          store_->remove(cache_of(request), items_of(request));
          if (disk_) disk_->catalog().remove(cache_of(request), items_of(request));
          advance_disk();
          return pb::Outcome();
        },
        [this](const pb::RaiseEpoch& request) {
          store_->reset(cache_of(request), request.epoch());
          if (disk_)
            disk_->catalog().reset(cache_of(request), {request.epoch(), request.epoch_id()});
          tick_soon();
          return pb::Outcome();
        },
        [this](const pb::Flush& request) { return flush(request); },
        [this](const pb::Note& notice) {
          if (!disk_ || notice.epoch() != store_->epoch(cache_of(notice))) return;
          disk_->catalog().set_mark(cache_of(notice), {notice.count(), notice.id()});
          advance_disk();
        },
        [this](const messages::Call& ended) {
          ended.function();
          advance_disk();
          if (!waiters_.empty() || !closing_.empty()) tick_soon();
        },
        [this](messages::Close order) { close(order.patience); },
        [this](messages::Measure) {
          Store::Usage usage = store_->usage();
          if (disk_) usage.leases += disk_->open_requests();
          return usage;
        },
        [this](messages::Tick) { catch_up(); },
    };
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
      caf::anon_send(self, messages::Call{std::move(function)});
    };
    disk_.emplace(*store_, std::move(setup), post);
    advance_disk();
  }

  template <class Message>
  static core::CacheId cache_of(const Message& message) {
    return static_cast<core::CacheId>(message.cache());
  }

  /// This may run on the thread of the match's caller, so the work is put off until it matters.
  pb::Outcome note(pb::Found notice) {
    found_weight_ += messages::weight_of(notice);
    found_.push_back(std::move(notice));
    if (found_weight_ >= core::batch_items) tick_soon();
    return {};
  }

  /// The store, once it has heard of every match so far.
  Store& store() {
    for (const pb::Found& notice : found_) store_->protect(cache_of(notice), items_of(notice));
    found_.clear();
    found_weight_ = 0;
    return *store_;
  }

  Leased pin(const messages::Pin& request) {
    if (request.epoch != store_->epoch(request.cache)) return {Code::voided, {}};
    Leased leased{Code::ok, store().pin(request.lease, request.cache, request.items)};
    if (disk_) tick_soon();
    return leased;
  }

  messages::Fetching fetch(const messages::Fetch& request) {
    if (request.epoch != store_->epoch(request.cache)) return {Code::voided};
    if (!disk_) return {};
    std::vector<core::Item> items = disk_->within_reach(request.cache, request.items, {});
    if (items.empty()) return {};
    disk_->fetcher().begin({request.fetch, request.cache, request.may_wait, items});
    tick_soon();
    return {Code::ok, std::move(items)};
  }

  Reply<Leased>::Promise collect(const messages::Collect& request) {
    disk_->fetcher().collect(request.fetch, request.lease, [answer = reply<Leased>()](auto next) {
      answer({Code::ok, std::move(next.grant), std::move(next.codes)});
    });
    advance_disk();
    return Reply<Leased>::later();
  }

  core::Located locate(const messages::Locate& request) {
    if (request.epoch != store_->epoch(request.cache)) return {};
    return core::disk::locate(store_->inventory(), disk_->catalog(), disk_->space(),
                              disk_->fetcher(), request.cache, request.items);
  }

  pb::Outcome confirm(const messages::Confirm& request) {
    return messages::outcome(
        core::disk::confirm(store_->inventory(), disk_->catalog(), request.cache, request.parts));
  }

  Reply<>::Promise flush(const pb::Flush& request) {
    const auto then = [answer = reply()](const Status& status, std::uint64_t dropped_parts) {
      pb::Outcome flushed = messages::outcome(status);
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
    return Reply<>::later();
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
    scheduled_anon_send(handle(), now() + patience, messages::Call{give_up});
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

  pb::Outcome publish(const pb::Publish& request) {
    std::vector<Code> codes = messages::codes_of(request);
    store().publish(request.lease(), request.write(), codes);
    announce_evictions();
    use_freed_room();
    return messages::outcome(codes);
  }

  pb::Outcome release(core::LeaseId lease) {
    std::erase_if(waiters_, [&](const Waiter& each) { return each.request.demand.lease == lease; });
    if (disk_) disk_->abandon(lease);
    const std::vector<Code> codes = store_->release(lease);
    use_freed_room();
    return messages::outcome(codes);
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
      caf::anon_send(directories_[cache], std::move(notice));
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
  return system.spawn<Storage>(std::move(memory), std::move(store), std::move(disk),
                               std::move(counters));
}

}  // namespace kvactor::actors
