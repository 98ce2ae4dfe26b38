#include "core/storage/storage.hpp"

#include "actors/base/actor.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {
namespace {

using messages::items_of;
using messages::Leased;

/// Turns the disk's finished work into messages to storage. The disk's actors hold this while they
/// work, so it keeps the pool mapped for an I/O that outlasts the storage actor.
class DiskCompletions final : public core::disk::Completions {
 public:
  DiskCompletions(messages::StorageActor storage, std::shared_ptr<core::PoolMemory> memory)
      : storage_(std::move(storage)), memory_(std::move(memory)) {}

  void post(std::shared_ptr<core::disk::PartIo> io) override {
    tell(storage_, messages::IoFinished{std::move(io)});
  }
  void post(std::shared_ptr<core::disk::FileTask> task) override {
    tell(storage_, messages::FileTaskFinished{std::move(task)});
  }

 private:
  messages::StorageActor storage_;
  std::shared_ptr<core::PoolMemory> memory_;
};

/// Owns a node's pool and the index of its disk. `core::Storage` says what each request does.
class Storage final : public Actor<messages::StorageActor> {
 public:
  Storage(caf::actor_config& config, std::shared_ptr<core::PoolMemory> memory,
          std::unique_ptr<core::Pool> pool, std::unique_ptr<core::disk::Setup> disk,
          std::shared_ptr<core::UseLog> uses, std::shared_ptr<core::Counters> counters,
          core::WallClock wall_clock)
      : Actor(config, "storage"), memory_(std::move(memory)), disk_setup_(std::move(disk)) {
    core::Storage::Hooks hooks;
    hooks.resume_soon = [this] { tick_soon(); };
    hooks.evicted = [this](core::CacheId cache, std::span<const core::Written> parts) {
      pb::Evicted notice;
      notice.set_written(messages::pack(parts));
      tell(directories_[cache], std::move(notice));
    };
    hooks.found = [this](core::CacheId cache, std::uint64_t epoch,
                         std::span<const core::Written> parts) {
      pb::Evicted notice;
      notice.set_found(messages::pack(parts));
      notice.set_epoch(epoch);
      tell(directories_[cache], std::move(notice));
    };
    hooks.crowded = [this] { tell(watcher_, messages::Crowded{}); };
    hooks.closed = [this] { quit(); };
    hooks.now = [this] { return now(); };
    hooks.resume_by = [this](core::Time when) { tick_by(when); };
    hooks.wall_clock = std::move(wall_clock);
    storage_.emplace(std::move(pool), std::move(uses), std::move(counters), std::move(hooks));
  }

  // ---- Caches

  void on(const messages::AddCache& cache) {
    if (cache.cache == directories_.size()) directories_.emplace_back();
    directories_[cache.cache] = cache.meta_lookup;
    identities_.resize(directories_.size());
    identities_[cache.cache] = cache.identity;
    storage_->add_cache(cache.cache, cache.identity, cache.part_bytes, cache.epoch, cache.on_disk,
                        cache.spec_text, cache.epoch_id);
  }

  void on(messages::RemoveCache request, const Reply<>& reply) {
    storage_->remove_cache(request.cache, [this, cache = request.cache, reply] {
      directories_[cache] = nullptr;
      reply({});
    });
  }

  core::disk::Holdings on(const messages::ListHoldings& request) {
    return storage_->list_holdings(request.identity);
  }

  // ---- Loads

  Leased on(const messages::Pin& request) {
    auto grant =
        storage_->pin(request.lease, request.cache, request.epoch, request.items, request.is_use);
    if (!grant) return {Code::voided};
    return leased(request, std::move(*grant));
  }

  void on(messages::KeepChecksums& notice) {
    storage_->keep_checksums(notice.lease, std::move(notice.checksums));
  }

  void on(const messages::KeepOrigins& notice) {
    storage_->keep_origins(notice.lease, notice.origins);
  }

  messages::Fetching on(const messages::Fetch& request) {
    const Duration left = messages::remaining(request.context);
    auto items = storage_->fetch(
        request.fetch, request.cache, request.epoch, request.items, request.may_wait,
        left == Duration::zero() ? core::Time::max() : core::deadline_after(now(), left),
        request.part_layers);
    if (!items) return {Code::voided};
    return {Code::ok, std::move(*items)};
  }

  void on(const messages::Collect& request, const Reply<Leased>& reply) {
    storage_->collect(request.fetch, request.lease, [=, this](core::disk::Fetcher::Delivery next) {
      reply(leased(request, std::move(next.grant), std::move(next.codes)));
    });
  }

  core::Located on(const messages::Locate& request) {
    return storage_->locate(request.cache, request.epoch, request.items);
  }

  pb::Codes on(const messages::Confirm& request) {
    return messages::codes_reply(storage_->confirm(request.cache, request.parts));
  }

  pb::Codes on(const pb::Release& request) {
    return messages::codes_reply(storage_->release(request.lease()));
  }

  // ---- Writes

  void on(messages::Allocate& request, const Reply<Leased>& reply) {
    storage_->allocate(std::move(request.demand), request.may_wait,
                       [reply](Code code, core::Grant grant) {
                         reply({code, std::move(grant)});
                       });
  }

  void on(const pb::Park& notice) { storage_->park(notice.lease()); }

  pb::Codes on(const pb::Publish& request) {
    std::vector<Code> codes = messages::codes_of(request);
    storage_->publish(request.lease(), request.write(), codes);
    return messages::codes_reply(codes);
  }

  // ---- What the eviction policy learns

  pb::Done on(const pb::Found& notice) {
    for (const pb::Found::Use& use : notice.uses()) {
      using Kind = core::Use::Kind;
      const Kind found = use.is_load() ? Kind::load : Kind::match;
      storage_->record({use.has_known_blocks() ? Kind::request : found, cache_of(notice),
                        items_of(use), use.known_blocks(), 0, messages::reuse_in(use)});
    }
    return {};
  }

  pb::Done on(const pb::Protect& notice) {
    storage_->protect(cache_of(notice), items_of(notice), notice.claimant());
    return {};
  }

  pb::Done on(const pb::Served& notice) {
    storage_->record({core::Use::Kind::request, cache_of(notice), items_of(notice),
                      notice.known_blocks(), 0, messages::reuse_in(notice)});
    return {};
  }

  pb::Codes on(const pb::Retain& request) {
    return messages::codes_reply(storage_->retain(
        cache_of(request), items_of(request), request.retainer(), Duration(request.duration_ns())));
  }

  // ---- Moves between nodes

  void on(messages::WatchRoom& order) { watcher_ = std::move(order.watcher); }

  messages::PickedMoves on(messages::PickMoves request) {
    messages::PickedMoves picked;
    for (core::Move& move : storage_->pick_moves(request.most)) {
      const Key identity = identities_[move.cache];
      picked.moves.emplace_back(identity, std::move(move));
    }
    return picked;
  }

  void on(const messages::SettleMove& notice) { storage_->settle_move(notice.move, notice.codes); }
  void on(const messages::KeepParts& notice) { storage_->keep(notice.cache, notice.items); }

  // ---- Removals and durability

  pb::Done on(const pb::Drop& request) {
    if (request.begins_purge()) storage_->purge(cache_of(request));
    storage_->remove(cache_of(request), items_of(request));
    return {};
  }

  pb::Done on(const pb::RaiseEpoch& request) {
    storage_->reset(cache_of(request), {request.epoch(), request.epoch_id()});
    return {};
  }

  void on(const pb::Note& notice) {
    storage_->set_mark(cache_of(notice), notice.epoch(), {notice.count(), notice.id()});
  }

  void on(messages::NoteStorePosition notice) {
    storage_->set_store_position(notice.cache, notice.position);
  }

  void on(messages::Followed notice) { storage_->set_position(notice.cache, notice.position); }

  void on(const pb::Flush& request, const Reply<pb::Flushed>& reply) {
    const auto then = [reply](const Status& status, std::uint64_t dropped_parts) {
      const bool falls_short = status.code() == Code::incomplete;
      auto flushed = messages::status_reply<pb::Flushed>(falls_short ? Status() : status);
      if (falls_short) flushed.set_shortfall(status.message());
      flushed.set_dropped_parts(dropped_parts);
      reply(std::move(flushed));
    };
    storage_->flush(
        {request.context().operation_id(), cache_of(request), request.with_spills(), then});
  }

  // ---- From the disk's actors, and from itself

  void on(const messages::IoFinished& notice) { storage_->finished(*notice.io); }
  void on(const messages::FileTaskFinished& notice) { storage_->finished(*notice.task); }

  void on(messages::Tick) { storage_->resume(); }

  // ---- The node

  void on(messages::AwaitDisks, const Reply<messages::AwaitDisks::Reply>& reply) {
    storage_->await_disks([reply](const core::disk::Supervisor::Started& started) {
      reply({started.status, started.are_in_use});
    });
  }

  core::PoolUsage on(messages::Measure) { return storage_->usage(); }

  void on(messages::Close order) {
    if (storage_->has_disk()) tell_at(now() + order.timeout, handle(), messages::StopSpilling{});
    storage_->close();
  }

  void on(messages::StopSpilling) { storage_->stop_spilling(); }

 private:
  void on_start() override {
    if (const auto setup = std::exchange(disk_setup_, nullptr)) {
      storage_->start_disk(std::move(*setup), std::make_shared<DiskCompletions>(handle(), memory_));
    }
  }

  void on_exit() override {
    storage_.reset();
    directories_.clear();
    watcher_ = nullptr;
    memory_ = nullptr;
  }

  template <class Request>
  Leased leased(const Request& request, core::Grant grant, std::vector<Code> fetched = {}) const {
    Leased answer{Code::ok, std::move(grant), std::move(fetched)};
    if (request.with_checksums) {
      answer.checksums = storage_->checksums(request.lease);
      answer.origins = storage_->origins(request.lease);
    }
    return answer;
  }

  template <class Message>
  static core::CacheId cache_of(const Message& message) {
    return static_cast<core::CacheId>(message.cache());
  }

  std::shared_ptr<core::PoolMemory> memory_;
  std::unique_ptr<core::disk::Setup> disk_setup_;
  std::optional<core::Storage> storage_;
  /// By cache: the meta lookup actor, which is told of evictions.
  std::vector<messages::MetaLookupActor> directories_;
  std::vector<Key> identities_;
  /// Null outside a cluster.
  caf::typed_actor<caf::reacts_to<messages::Crowded>> watcher_;
};

}  // namespace

messages::StorageActor spawn_storage(caf::actor_system& system,
                                     std::shared_ptr<core::PoolMemory> memory,
                                     std::unique_ptr<core::Pool> pool,
                                     std::unique_ptr<core::disk::Setup> disk,
                                     std::shared_ptr<core::UseLog> uses,
                                     std::shared_ptr<core::Counters> counters,
                                     core::WallClock wall_clock) {
  return spawn<Storage>(system, Placement::scheduler, std::move(memory), std::move(pool),
                        std::move(disk), std::move(uses), std::move(counters),
                        std::move(wall_clock));
}

}  // namespace kvactor::actors
