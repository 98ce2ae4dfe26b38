#include <list>

#include "actors/actor.hpp"
#include "core/limits.hpp"
#include "core/store.hpp"

namespace kvactor::actors {
namespace {

using core::Store;
using messages::items_of;
using messages::Leased;

/// Owns a node's pool. It lends slots to transfers and never copies for them.
class Storage final : public Actor<messages::StorageActor> {
 public:
  Storage(caf::actor_config& config, std::shared_ptr<core::PoolMemory> memory,
          std::unique_ptr<Store> store)
      : Actor(config, "storage"), memory_(std::move(memory)), store_(std::move(store)) {}

 private:
  /// There is at most one for each admitted operation.
  struct Waiter {
    messages::Allocate request;
    Reply<Leased> answer;
  };

  behavior_type make_behavior() override {
    return {
        [this](const messages::AddCache& cache) {
          store_->add_cache(cache.cache, cache.part_bytes);
          directories_.push_back(cache.meta_lookup);
        },
        [this](const messages::Pin& request) { return pin(request); },
        [this](messages::Allocate& request) {
          Waiter waiter{std::move(request), reply<Leased>()};
          if (!serve(waiter)) waiters_.push_back(std::move(waiter));
          return Reply<Leased>::later();
        },
        [this](const pb::Publish& request) { return publish(request); },
        [this](const pb::Park& notice) {
          store_->park(notice.lease());
          serve_waiters();
        },
        [this](const pb::Release& request) { return release(request.lease()); },
        [this](pb::Found& notice) { return note(std::move(notice)); },
        [this](const pb::Protect& notice) {
          store().protect(cache_of(notice), items_of(notice), notice.claimant());
          return pb::Outcome();
        },
        [this](const pb::Served& notice) {
          store().hear(cache_of(notice), items_of(notice), notice.known_blocks());
          return pb::Outcome();
        },
        [this](const pb::Drop& request) {
          store_->remove(cache_of(request), items_of(request));
          return pb::Outcome();
        },
        [this](const pb::RaiseEpoch& request) {
          store_->reset(cache_of(request), request.epoch());
          tick_soon();
          return pb::Outcome();
        },
        [this](messages::Measure) { return store_->usage(); },
        [this](messages::Tick) { catch_up(); },
    };
  }

  void on_exit() override {
    waiters_.clear();
    directories_.clear();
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
    return {Code::ok, store().pin(request.lease, request.cache, request.items)};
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
    serve_waiters();
    return messages::outcome(codes);
  }

  pb::Outcome release(core::LeaseId lease) {
    std::erase_if(waiters_, [&](const Waiter& each) { return each.request.demand.lease == lease; });
    const std::vector<Code> codes = store_->release(lease);
    serve_waiters();
    return messages::outcome(codes);
  }

  /// In a message of its own, so that no answer waits for it.
  void serve_waiters() {
    if (!waiters_.empty()) tick_soon();
  }

  /// Oldest first, but one that cannot be served does not hold up one that can.
  void catch_up() {
    ticked();
    store().sweep();
    if (store_->needs_sweep()) tick_soon();
    for (auto waiter = waiters_.begin(); waiter != waiters_.end(); ++waiter) {
      if (serve(*waiter)) {
        waiters_.erase(waiter);
        serve_waiters();
        return;
      }
    }
  }

  /// Before any answer, so that whoever hears of a miss finds the directory up to date.
  void announce_evictions() {
    for (const auto& [cache, written] : store_->take_evicted()) {
      pb::Evicted notice;
      notice.set_written(messages::pack(written));
      caf::anon_send(directories_[cache], std::move(notice));
    }
  }

  std::shared_ptr<core::PoolMemory> memory_;
  std::unique_ptr<Store> store_;
  std::vector<messages::MetaLookupActor> directories_;
  std::list<Waiter> waiters_;
  std::vector<pb::Found> found_;
  std::size_t found_weight_ = 0;
};

}  // namespace

messages::StorageActor spawn_storage(caf::actor_system& system,
                                     std::shared_ptr<core::PoolMemory> memory,
                                     std::unique_ptr<Store> store) {
  return system.spawn<Storage>(std::move(memory), std::move(store));
}

}  // namespace kvactor::actors
