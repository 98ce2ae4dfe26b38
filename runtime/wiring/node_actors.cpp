#include "runtime/wiring/node_actors.hpp"

#include <algorithm>
#include <numeric>

#include <absl/cleanup/cleanup.h>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/logger.hpp>

#include "actors/sources/gds/direct.hpp"
#include "actors/store/flush.hpp"
#include "backends/process/signals.hpp"
#include "core/index/directory.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "core/pool/pool.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/links/middleman.hpp"
#include "runtime/links/scheduler.hpp"
#include "runtime/wiring/cluster_setup.hpp"
#include "runtime/wiring/service.hpp"
#include "runtime/wiring/tiers.hpp"

namespace kvactor::detail {
namespace {

/// This is half of the time that a shutdown waits in all.
constexpr Duration disk_close_timeout = std::chrono::seconds(1);
constexpr Duration store_drain_timeout = std::chrono::milliseconds(500);

template <class Handle>
void dismiss(Handle& actor) {
  actors::tell_to_exit(std::exchange(actor, nullptr));
}

template <class Receiver, class Request>
void ask_for_status(const Receiver& receiver, Request request, NodeActors::Then then) {
  actors::ask(receiver, std::move(request),
              [then = std::move(then)](const auto& answer) { then(messages::status_of(answer)); });
}

}  // namespace

struct NodeActors::OwnSystem {
  class Config : public caf::actor_system_config {
   public:
    Config(const config::Settings& settings, core::cluster::NodeId id) {
      load_scheduler(*this);
      set("scheduler.max-threads", scheduler_threads(settings));
      // A busy actor gives way after so many messages, so that the timer gets its turn.
      set("scheduler.max-throughput", std::size_t{8});
      if (settings.cluster.is_set()) load_middleman(*this, id, settings.timeouts.peer);
    }
  };

  OwnSystem(const config::Settings& settings, core::cluster::NodeId id)
      : config(settings, id), system(config) {
    throw_unless_started(system);
  }

  Config config;
  caf::actor_system system;
};

std::size_t NodeActors::scheduler_threads(const config::Settings& settings) {
  // Lanes have threads of their own. These only pass messages and look keys up.
  return std::clamp<std::size_t>(settings.copy.lanes, 2, 4);
}

NodeActors::NodeActors(const config::Settings& settings, core::cluster::NodeId id,
                       caf::actor_system* borrowed)
    : settings_(settings), id_(id), system_(borrowed) {
  if (borrowed != nullptr) return;
  const backends::SignalsBlocked blocked;
  own_system_ = std::make_unique<OwnSystem>(settings, id);
  system_ = &own_system_->system;
}

NodeActors::~NodeActors() {
  stop();
}

Status NodeActors::start(Parts parts) {
  const backends::SignalsBlocked blocked;
  // CAF's own `spawn`, which the network uses, leaves a reference to the system's logger in this
  // thread. The system's destructor would wait until the thread has ended.
  const absl::Cleanup drop_logger = [] { caf::logger::set_current_actor_system(nullptr); };
  gpu_actors_.start(*system_, placement(), std::move(parts.gpus));
  memory_ = std::move(parts.memory);
  counters_ = std::move(parts.counters);
  extra_sources_ = std::move(parts.extra_sources);
  copier_ = parts.copier;
  runs_short_calls_ = parts.runs_short_calls;
  std::unique_ptr<core::disk::Setup> disk;
  std::optional<std::map<Key, core::disk::Holdings>> holdings;
  bool must_ask = false;
  if (parts.disk) {
    disk = std::make_unique<core::disk::Setup>(std::move(parts.disk->setup));
    must_ask = !parts.disk->holdings;
    holdings = std::move(parts.disk->holdings).value_or(std::map<Key, core::disk::Holdings>());
    for (const auto& [identity, held] : *holdings) counters_->parts_found.add(held.parts.size());
    for (std::size_t i = 0; i < parts.disk->rings.size(); ++i) {
      auto& queue = disk->disks.folders[i].devices.queue;
      if (!queue) queue = actors::spawn_disk_queue(*system_, std::move(parts.disk->rings[i]));
    }
    if (!must_ask) counters_->disks_in_use.set(1);
    direct_ = config::direct_settings(settings_.backends);
    if (direct_ && !gpu_actors_.gpus())
      disk->disks.folders.front().devices.warn(
          "GDS: this build has no CUDA support; reading through host memory instead");
  }
  auto pool = std::make_unique<core::Pool>(memory_->bytes(), std::move(parts.policy),
                                           settings_.memory.max_blocks, memory_->index());
  // A keeper serves the GPUs of every NUMA node. An engine's pool is moved when it is pinned.
  if (parts.numa && settings_.cluster.is_keeper) {
    pool->inventory().set_stripes(core::spread_pool(memory_->bytes(), *parts.numa));
  }
  storage_ = actors::spawn_storage(*system_, parts.watched_memory, std::move(pool), std::move(disk),
                                   uses_, counters_, parts.wall_clock);
  if (parts.bucket) start_store(parts);
  caches_ = std::make_unique<CacheTable>(storage_, counters_, std::move(holdings), must_ask);
  while (lanes_.size() < settings_.copy.lanes) {
    lanes_.push_back(actors::spawn_copy_stream(*system_, placement(), parts.copier));
  }
  completion_ = actors::spawn_worker(*system_, placement(), "completion");
  timer_ = actors::spawn_timer(*system_, [gate = parts.gate] { gate->expire(); });
  if (settings_.memory.size_bytes != 0) {
    // Saves into memory that is not faulted in run at a tenth of the speed.
    const auto fault_in = [pool = memory_] { return pool->fault_in_next(); };
    pool_warmer_ = actors::spawn_chore(*system_, placement(), "pool_warmer", fault_in).address();
  }
  if (parts.service != nullptr) service_ = parts.service->spawn(*system_, placement(), parts.gate);
  if (Status status = must_ask ? await_disks(parts) : Status(); !status) return status;
  return settings_.cluster.is_set() ? start_cluster(parts) : Status();
}

void NodeActors::start_store(Parts& parts) {
  const config::Settings::Store& store = settings_.store;
  const auto fresh_id = [gate = parts.gate] { return gate->fresh_id(); };
  // Clusters choose their nodes' ids apart from each other, so the time is mixed in too.
  const std::uint64_t seed = core::cluster::mix(
      id_, static_cast<std::uint64_t>(parts.wall_clock().time_since_epoch().count()));
  store_ = actors::spawn_store(*system_,
                               {.bucket = std::move(parts.bucket),
                                .url = *store.url,
                                .size_bytes = store.size_bytes.value_or(store.default_bytes),
                                .is_size_given = store.size_bytes.has_value(),
                                .memory = parts.watched_memory,
                                .max_blocks = settings_.memory.max_blocks,
                                .storage = storage_,
                                .counters = counters_,
                                .placement = placement(),
                                .fresh_id = fresh_id,
                                .random_id = [=] { return core::cluster::mix(seed, fresh_id()); },
                                .wall_clock = parts.wall_clock,
                                .warn = parts.cluster.warn ? parts.cluster.warn : warn});
}

/// The tier ends its start by itself, so this needs no limit of its own.
Status NodeActors::await_disks(Parts& parts) {
  const auto are_in_use = std::make_shared<std::vector<bool>>();
  Status status = parts.await(Duration::max(), [&](const Then& then) {
    actors::ask(storage_, messages::AwaitDisks{},
                [are_in_use, then](messages::AwaitDisks::Reply& started) {
                  *are_in_use = std::move(started.are_in_use);
                  then(started.status);
                });
  });
  parts.cluster.are_disks_in_use = *are_in_use;
  return status;
}

Status NodeActors::start_cluster(Parts& parts) {
  actors::Member member;
  member.profile.id = id_;
  member.memory = memory_;
  member.counters = counters_;
  member.copier = copier_;
  member.gpus = gpu_actors_.gpus();
  member.fresh_id = [gate = parts.gate] { return gate->fresh_id(); };
  member.warn = parts.cluster.warn ? parts.cluster.warn : warn;
  member.storage = storage_;
  member.store = store_;
  member.profile.store_url = store_.url;
  member.service = service_;
  member.metrics = std::move(parts.metrics);
  actors::CacheControl control;
  control.open = [this, gate = parts.gate](const Key& identity, const auto& part_bytes,
                                           const auto& spec_text, const auto& then) {
    if (const core::KeepAlive keep_alive = gate->enter())
      return open_offered(identity, part_bytes, spec_text, keep_alive, then);
    then(messages::status_reply<pb::OfferReply>(core::explained(Code::shut_down)));
  };
  control.close = [this, gate = parts.gate](const Key& identity) {
    if (const core::KeepAlive keep_alive = gate->enter()) caches_->close(identity, keep_alive);
  };
  const auto hold_route = [this, gate = parts.gate](const Key& identity) {
    auto held = std::make_shared<actors::HeldRoute>();
    held->keep_alive = gate->enter();
    std::optional<actors::Route> route =
        held->keep_alive ? caches_->route_of(identity) : std::nullopt;
    if (!route) return std::shared_ptr<actors::HeldRoute>();
    held->route = *std::move(route);
    return held;
  };
  // An offer may come before `cluster_` is set.
  const std::lock_guard lock(starting_mutex_);
  auto started = ClusterActors::start(*system_, placement(), settings_, std::move(member),
                                      parts.watched_memory, std::move(parts.cluster),
                                      std::move(control), hold_route);
  cluster_ = std::move(*started);
  if (cluster_) rdma_obstacle_ = cluster_->rdma_obstacle;
  return started.status();
}

actors::Placement NodeActors::placement() const {
  return own_system_ ? actors::Placement::own_thread : actors::Placement::scheduler;
}

void NodeActors::prepare_gpu_stream(std::int16_t gpu, core::Direction direction, Then then) {
  ask_for_status(gpu_actors_.stream(gpu, direction), messages::Prepare{}, std::move(then));
}

Status NodeActors::check_room(const std::vector<std::uint64_t>& part_bytes) const {
  if (Status status = check_disk_room(settings_, part_bytes); !status) return status;
  if (const auto limit = settings_.store.size_bytes;
      limit && *limit / 2 < std::ranges::max(part_bytes)) {
    return core::refuse(Code::no_space,
                        "a store of {} bytes (store.size) is too small for a part of {} bytes, "
                        "which may take half of it",
                        *limit, std::ranges::max(part_bytes));
  }
  const std::uint64_t size_bytes = settings_.mapped_bytes();
  if (size_bytes == 0 || core::Geometry(size_bytes).holds(1, part_bytes)) return {};
  const bool has_pool = settings_.memory.size_bytes != 0;
  // On one host, no block passes through staging.
  if (!has_pool && cluster_ && !cluster_->member->links) return {};
  return core::refuse(Code::no_space,
                      "{} of {} bytes ({}) is too small for a block of {} bytes and its own "
                      "bookkeeping",
                      has_pool ? "a pool" : "staging", size_bytes,
                      has_pool ? "memory.size" : "cluster.staging",
                      std::accumulate(part_bytes.begin(), part_bytes.end(), std::uint64_t{0}));
}

std::optional<CacheTable::Opened> NodeActors::open(const Key& identity,
                                                   const std::vector<std::uint64_t>& part_bytes,
                                                   const std::string& spec_text, bool is_for_caller,
                                                   const core::KeepAlive& keep_alive,
                                                   std::function<void()> retry) {
  const auto make = [&](core::CacheId id, core::disk::Holdings& held) {
    return make_cache(identity, part_bytes, spec_text, id, held);
  };
  return caches_->open(
      {identity, part_bytes, spec_text, is_for_caller, check_room(part_bytes), make}, keep_alive,
      std::move(retry));
}

void NodeActors::open_offered(const Key& identity, const std::vector<std::uint64_t>& part_bytes,
                              const std::string& spec_text, const core::KeepAlive& keep_alive,
                              const std::function<void(std::optional<pb::OfferReply>)>& then) {
  const std::lock_guard lock(starting_mutex_);
  const auto opened =
      open(identity, part_bytes, spec_text, false, keep_alive, [then] { then(std::nullopt); });
  if (!opened) return;
  pb::OfferReply answer = opened->has_blocks
                              ? messages::status_reply<pb::OfferReply>(opened->status)
                              : pb::OfferReply();
  answer.set_refusal(opened->status.message());
  then(std::move(answer));
}

CacheTable::Cache NodeActors::make_cache(const Key& identity,
                                         const std::vector<std::uint64_t>& part_bytes,
                                         const std::string& spec_text, core::CacheId id,
                                         core::disk::Holdings& held) {
  const std::size_t parts = part_bytes.size();
  std::erase_if(held.parts, [parts](const core::Written& each) { return each.part >= parts; });
  auto events = std::make_shared<core::EventFeed>();
  const actors::LookupSetup lookup{id,
                                   std::make_shared<core::Directory>(parts, events),
                                   std::make_shared<std::atomic<std::uint64_t>>(held.epoch.counter),
                                   storage_,
                                   uses_,
                                   store_.actor};
  lookup.directory->restore(held.parts);

  actors::Route route{.system = system_,
                      .cache = lookup.cache,
                      .identity = identity,
                      .meta_lookup = {},
                      .session = {},
                      .storage = storage_,
                      .lanes = lanes_,
                      .gpu_stream = std::bind_front(&GpuActors::stream, &gpu_actors_),
                      .pool = {id_, settings_.memory.size_bytes != 0 ? memory_ : nullptr},
                      .uses = uses_,
                      .copier = copier_,
                      .borrows_threads = own_system_ != nullptr,
                      .runs_short_calls = runs_short_calls_,
                      .has_disk = settings_.disk.is_set(),
                      .pool_bytes = settings_.memory.size_bytes,
                      .counters = counters_.get(),
                      .store = store_};
  const actors::MemberPointer member = cluster_ ? cluster_->member : nullptr;
  messages::MemberLookupActor member_lookup;
  const auto reads = member ? std::make_shared<messages::NeighbourReads>() : nullptr;
  if (member) {
    route.meta_lookup = member_lookup =
        actors::spawn_member_lookup(*system_, lookup, member, identity, part_bytes, spec_text,
                                    {held.epoch, {}, held.mark, {}, held.store_position}, reads);
  } else {
    route.meta_lookup = actors::spawn_meta_lookup(*system_, lookup, held.mark, held.store_position);
  }
  route.session = actors::spawn_session(*system_, {settings_.limits.queued_operations,
                                                   route.meta_lookup, storage_, member, identity});
  if (member) {
    auto shared = std::make_shared<const messages::SharedCache>(messages::SharedCache{
        identity, route.cache, part_bytes, lookup.epoch, member_lookup, route.session, reads});
    route.cluster = std::make_shared<const actors::ClusterRoute>(
        actors::ClusterRoute{member, std::move(shared), cluster_->membership});
  }
  std::optional<actors::Gds> gds;
  if (direct_) {
    gds = {*direct_, std::bind_front(&GpuActors::direct_queue, &gpu_actors_, *direct_)};
  }
  add_sources_and_sinks(route, gds, extra_sources_);
  return {std::move(route), lookup.epoch, std::move(events)};
}

void NodeActors::flush(core::CacheId cache, Duration timeout, Then then) const {
  auto request = messages::make<pb::Flush>(messages::context_for(timeout));
  request.set_cache(cache);
  request.set_with_spills(true);
  actors::flush_tiers(
      storage_, store_.actor, request,
      [](const auto& tier, const pb::Flush& flush, auto arrive) {
        actors::ask(tier, flush, arrive);
      },
      [then = std::move(then)](const pb::Flushed& flushed) { then(messages::status_of(flushed)); });
}

void NodeActors::check_store(Duration timeout, Then then) const {
  ask_for_status(store_.actor, messages::CheckStore{timeout}, std::move(then));
}

void NodeActors::await_store(const actors::Route& route, Then then) const {
  auto request = messages::make<pb::FindStored>(messages::context_for(settings_.timeouts.join));
  request.set_cache(route.cache);
  request.set_awaits_index(true);
  if (route.cluster) {
    ask_for_status(route.cluster->cache->meta_lookup, std::move(request), std::move(then));
  } else {
    ask_for_status(store_.actor, std::move(request), std::move(then));
  }
}

void NodeActors::ask_service(pb::Serve request,
                             std::function<void(const pb::ServiceReply&)> then) const {
  if (cluster_) {
    actors::ask(cluster_->member->leader, std::move(request), std::move(then));
  } else {
    actors::ask(service_, std::move(request), std::move(then));
  }
}

NodeActors::Post NodeActors::add_worker(const char* name) {
  const std::lock_guard lock(workers_mutex_);
  const backends::SignalsBlocked blocked;
  workers_.push_back(actors::spawn_worker(*system_, placement(), name));
  return [worker = workers_.back()](std::function<void()> call) {
    actors::tell(worker, messages::BlockingCall{std::move(call)});
  };
}

void NodeActors::poll(pb::Poll request, std::function<void(const pb::Polled&)> then) const {
  actors::ask(cluster_->member->leader, std::move(request), std::move(then));
}

void NodeActors::forget_disk(pb::Forget request, Then then) const {
  ask_for_status(cluster_->member->leader, std::move(request), std::move(then));
}

void NodeActors::await_leader(Duration timeout, Then then) const {
  ask_for_status(cluster_->membership, messages::AwaitLeader{timeout}, std::move(then));
}

void NodeActors::await_pools(Then then) const {
  ask_for_status(cluster_->membership, messages::AwaitPools{}, std::move(then));
}

void NodeActors::await_blocks(const actors::Route& route, Then then) const {
  auto request = messages::make<pb::Await>(messages::context_for(settings_.timeouts.peer));
  request.set_with_others(true);
  ask_for_status(route.cluster->cache->meta_lookup, std::move(request), std::move(then));
}

bool NodeActors::has_roster() const {
  return cluster_->member->pools->has_roster();
}

void NodeActors::probe_links(std::function<void(std::vector<LinkProbe>)> then) const {
  cluster_->probe_links(std::move(then));
}

void NodeActors::depart(core::KeepAlive keep_alive) {
  if (caches_) caches_->end_subscriptions();
  if (store_) {
    ask_for_status(store_.actor, messages::DrainStore{store_drain_timeout},
                   [keep_alive](const Status&) {});
  }
  if (!cluster_) return;
  ask_for_status(cluster_->membership, messages::Depart{},
                 [keep_alive = std::move(keep_alive)](const Status&) {});
}

void NodeActors::set_timer(core::Time when) const {
  actors::tell_at(when, timer_, messages::Tick{});
}

void NodeActors::post(std::function<void()> call, Duration pause) const {
  if (pause == Duration::zero()) {
    actors::tell(completion_, messages::BlockingCall{std::move(call)});
  } else {
    actors::tell_at(system_->clock().now() + pause, completion_,
                    messages::BlockingCall{std::move(call)});
  }
}

void NodeActors::stop() {
  if (caches_) caches_->stop();
  cluster_ = nullptr;
  for (auto& lane : std::exchange(lanes_, {})) dismiss(lane);
  dismiss(store_.actor);
  if (storage_) actors::tell(std::exchange(storage_, nullptr), messages::Close{disk_close_timeout});
  for (auto& worker : std::exchange(workers_, {})) dismiss(worker);
  dismiss(service_);
  dismiss(completion_);
  dismiss(timer_);
  actors::tell_to_exit(
      caf::actor_cast<messages::TickingActor>(std::exchange(pool_warmer_, nullptr)));
  gpu_actors_.stop();
  memory_ = nullptr;
}

void NodeActors::join() {
  own_system_ = nullptr;
}

}  // namespace kvactor::detail
