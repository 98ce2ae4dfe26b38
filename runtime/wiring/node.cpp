#include "runtime/wiring/node.hpp"

#include <random>
#include <utility>

#include "backends/memory/host_copy.hpp"
#include "backends/memory/numa.hpp"
#include "backends/memory/shared_memory.hpp"
#include "backends/process/headroom.hpp"
#include "backends/process/standard_streams.hpp"
#include "core/eviction/policy.hpp"
#include "core/model/keys.hpp"
#include "core/model/tally.hpp"
#include "core/shared_index/layout.hpp"
#include "cuda/gpus.hpp"
#include "messages/cluster_wire.hpp"
#include "runtime/api/cache_state.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/observe/correlator.hpp"
#include "runtime/observe/metrics.hpp"
#include "runtime/observe/statistics.hpp"
#include "runtime/wiring/bucket_setup.hpp"
#include "runtime/wiring/leftovers.hpp"
#include "runtime/wiring/node_actors.hpp"

namespace kvactor::detail {
namespace {

constexpr Duration shutdown_timeout = std::chrono::seconds(2);
constexpr Duration store_check_timeout = std::chrono::seconds(2);
/// Setting a stream up may wait for whatever the GPU is running.
constexpr Duration gpu_stream_timeout = std::chrono::minutes(1);

std::uint64_t random_id() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>(1)(random);
}

void call_sink(core::SpanLog& spans, void (core::SpanLog::*how)()) {
  const Status called = without_exceptions([&] {
    (spans.*how)();
    return Status();
  });
  if (!called) core::log(LogLevel::error, "the sink of spans threw: " + called.message());
}

/// The sink runs as any callback does, so it may even shut the runtime down.
void drain_spans(Gate& gate, core::KeepAlive keep_alive, std::shared_ptr<core::SpanLog> spans) {
  gate.post_callback(std::move(keep_alive), false,
                     [spans = std::move(spans)] { call_sink(*spans, &core::SpanLog::drain); });
}

pb::Metrics metrics_of(std::uint64_t node, const config::Settings& settings,
                       core::Counters& counters, Gate& gate) {
  pb::Metrics metrics;
  *metrics.add_nodes() = read_metrics(node, settings, counters, gate.usage());
  return metrics;
}

/// Whether the host has room for the threads and descriptors of a node with these settings.
Status check_headroom(const config::Settings& settings, const std::optional<OpenDisk>& disk) {
  // Besides the lanes and the scheduler: the clock, the printer, callbacks, and the pool's warmer.
  std::size_t threads = settings.copy.lanes + NodeActors::scheduler_threads(settings) + 4;
  // For each disk the files' actor, and two for its ring or eight for plain reads and writes.
  for (std::size_t i = 0; disk && i < disk->rings.size(); ++i) threads += disk->rings[i] ? 3 : 9;
  // Further store I/O actors start on need, and the store does without those that cannot.
  if (settings.store.url) ++threads;
  if (settings.cluster.is_set()) {
    threads += 6 + settings.disk.paths.size();
    if (settings.cluster.has_address()) threads += settings.copy.lanes;
    // For RDMA: the actor that drives UCX, and the thread that UCX starts.
    if (settings.cluster.trusts_network()) threads += 2;
    // CAF's multiplexer, the folder, the election and the first links.
    if (Status status = backends::check_free_descriptors(16); !status) return status;
  }
  return backends::check_memory_for_threads(threads);
}

core::WallClock wall_clock_of(const StandIns& stand_ins) {
  if (stand_ins.wall_clock) return stand_ins.wall_clock;
  if (!stand_ins.now) return [] { return std::chrono::system_clock::now(); };
  return [now = stand_ins.now] { return core::WallTime(now().time_since_epoch()); };
}

}  // namespace

Result<std::shared_ptr<Node>> Node::start(const config::Settings& settings, StandIns stand_ins,
                                          Service* service) {
  backends::occupy_closed_streams();
  end_leftovers();
  const std::uint64_t index_bytes =
      settings.memory.size_bytes == 0
          ? 0
          : core::shared_index::index_bytes_for(settings.memory.size_bytes,
                                                settings.disk.total_bytes());
  auto memory = backends::map_shared_memory(settings.mapped_bytes(), index_bytes);
  if (!memory) return memory.status();
  if (stand_ins.cluster.share_pool) stand_ins.cluster.share_pool(*memory);
  auto counters = std::make_shared<core::Counters>();
  std::optional<OpenDisk> disk;
  if (settings.disk.is_set()) {
    Result<OpenDisk> opened = open_disk(settings, counters, std::move(stand_ins.disks),
                                        stand_ins.disk_seed.value_or(random_id()));
    if (!opened) return opened.status();
    disk = std::move(*opened);
  }
  if (settings.store.url && !stand_ins.bucket) {
    auto bucket = open_bucket(settings);
    if (!bucket) return bucket.status();
    stand_ins.bucket = std::move(*bucket);
  }
  if (stand_ins.system == nullptr) {
    if (Status status = check_headroom(settings, disk); !status) return status;
  }
  auto node = std::make_shared<Node>(settings, stand_ins, std::move(counters));
  Status status =
      node->start_actors(std::move(stand_ins), std::move(*memory), std::move(disk), service);
  if (status && settings.store.url) status = node->check_store();
  if (status && settings.cluster.is_set()) status = node->join_cluster();
  if (!status) return status;
  return node;
}

Node::Node(const config::Settings& settings, const StandIns& stand_ins,
           std::shared_ptr<core::Counters> counters)
    : settings_(settings),
      id_(stand_ins.system == nullptr ? random_id()
                                      : std::max<std::uint64_t>(stand_ins.cluster.node, 1)),
      counters_(std::move(counters)),
      correlator_(std::make_shared<Correlator>()),
      node_actors_(std::make_unique<NodeActors>(settings, id_, stand_ins.system)) {
  NodeActors* const node_actors = node_actors_.get();
  std::function<core::Time()> now = stand_ins.now;
  if (!now) now = [] { return std::chrono::steady_clock::now(); };
  Gate::Hooks hooks{
      [node_actors](core::Time when) { node_actors->set_timer(when); },
      [node_actors](std::function<void()> call) { node_actors->post(std::move(call)); }, now,
      stand_ins.step};
  // The ids of writes outlive the process on disk, so no two nodes may count through the same.
  gate_ = std::make_shared<Gate>(settings.limits.queued_operations, settings.limits.queued_bytes,
                                 std::move(hooks), id_ >> 3U);
  counters_->is_in_cluster = settings.cluster.is_set();
  set_up_spans(std::move(now));
}

void Node::set_up_spans(std::function<core::Time()> now) {
  // These are weak, since the span log may outlast the node, and a timer must keep neither alive.
  const auto drain = [gate = std::weak_ptr(gate_), spans = std::weak_ptr(counters_->spans)] {
    const std::shared_ptr<Gate> alive = gate.lock();
    if (core::KeepAlive keep_alive = alive ? alive->enter() : nullptr)
      drain_spans(*alive, std::move(keep_alive), spans.lock());
  };
  const auto drain_after = [gate = std::weak_ptr(gate_), node_actors = node_actors_.get(),
                            drain](Duration pause) {
    const std::shared_ptr<Gate> alive = gate.lock();
    if (const core::KeepAlive keep_alive = alive ? alive->enter() : nullptr)
      node_actors->post(drain, pause);
  };
  counters_->spans->set_up({id_, std::move(now), drain_after});
}

Status Node::start_actors(StandIns stand_ins, std::shared_ptr<core::PoolMemory> memory,
                          std::optional<OpenDisk> disk, Service* service) {
  if (!stand_ins.copier) stand_ins.copier = backends::make_host_copier();
  if (!stand_ins.policy) stand_ins.policy = core::make_policy(settings_.memory.policy);
  // GPUs and the disk let go of the pool last, when they have nothing in flight.
  auto on_release = [memory, signal = pool_released_](core::PoolMemory* /*pool*/) mutable {
    memory = nullptr;
    const std::lock_guard lock(signal->mutex);
    signal->is_set = true;
    signal->changed.notify_all();
  };
  const std::shared_ptr<core::PoolMemory> pool(memory.get(), std::move(on_release));
  if (!stand_ins.numa && stand_ins.system == nullptr) stand_ins.numa = backends::find_numa();
  // The memory of a node without a pool is staging, which only copies between hosts use.
  const core::Pinning pinning =
      settings_.memory.size_bytes != 0 ? core::Pinning::ahead : core::Pinning::on_first_use;
  std::shared_ptr<core::Gpus> gpus =
      stand_ins.gpus ? stand_ins.gpus : cuda::make_gpus(pool, pinning, stand_ins.numa);
  gpus_ = gpus;
  const auto metrics = [id = id_, settings = settings_, counters = counters_, gate = gate_] {
    return metrics_of(id, settings, *counters, *gate).SerializeAsString();
  };
  return node_actors_->start({std::move(memory), pool, std::move(stand_ins.policy),
                              stand_ins.copier, std::move(gpus), counters_, std::move(disk), gate_,
                              std::bind_front(&Node::await, this), std::move(stand_ins.cluster),
                              service, metrics, std::move(stand_ins.extra_sources),
                              std::move(stand_ins.numa), stand_ins.runs_short_calls,
                              wall_clock_of(stand_ins), std::move(stand_ins.bucket)});
}

/// A process that was paused meanwhile may wake here before its actors have answered.
Status Node::await_leader(Duration timeout) {
  Status status = await(timeout + shutdown_timeout,
                        [&](auto then) { node_actors_->await_leader(timeout, std::move(then)); });
  if (status.code() != Code::sdk_timeout) return status;
  return {Code::unreachable, "this process was paused or too busy to reach a leader in time"};
}

/// Settings that cannot work fail the start. A store that is away only costs misses.
Status Node::check_store() {
  Status status = await(2 * store_check_timeout, [&](auto then) {
    node_actors_->check_store(store_check_timeout, std::move(then));
  });
  const bool is_for_good =
      status.code() == Code::invalid_config || status.code() == Code::bad_credential;
  return is_for_good ? status : Status();
}

Status Node::join_cluster() {
  Status status = await_leader(settings_.timeouts.join);
  if (status.code() != Code::unreachable || settings_.cluster.without_leader != "start") {
    return status;
  }
  warn(status.message() + "; this node serves only its own blocks for now");
  return {};
}

Status Node::await(Duration limit, const std::function<void(std::function<void(Status)>)>& ask) {
  const auto signal = std::make_shared<Signal>();
  if (const core::KeepAlive keep_alive = gate_->enter()) {
    ask([signal, keep_alive](Status status) {
      const std::lock_guard lock(signal->mutex);
      signal->status = std::move(status);
      signal->is_set = true;
      signal->changed.notify_all();
    });
  } else {
    return core::explained(Code::shut_down);
  }
  std::unique_lock lock(signal->mutex);
  const bool has_come =
      gate_->wait(lock, signal->changed, core::deadline_after(gate_->now(), limit),
                  [&] { return signal->is_set; });
  return has_come ? signal->status : core::explained(Code::sdk_timeout);
}

Node::~Node() {
  shutdown();
  if (joined_) return;
  // Threads that are stuck, or that are running this very destructor, still need their system.
  NodeActors* const node_actors = node_actors_.release();
  if (node_actors->placement() != actors::Placement::own_thread) return;
  (void)without_exceptions([&] {
    add_leftover([node_actors, gate = gate_, pool_released = pool_released_] {
      if (gate->is_inherited() || !gate->wait_until_drained(gate->now())) return false;
      if (const std::lock_guard lock(pool_released->mutex); !pool_released->is_set) return false;
      node_actors->join();
      delete node_actors;
      return true;
    });
    return Status();
  });
}

Result<Cache> Node::open(const CacheSpec& spec) {
  Result<std::shared_ptr<CacheState>> state = open_state(spec);
  return {state.status(), Cache(std::move(*state))};
}

Result<std::shared_ptr<CacheState>> Node::open_state(const CacheSpec& spec) {
  Result<core::Shape> shape = core::Shape::from(spec);
  if (!shape) return shape.status();
  const core::KeepAlive keep_alive = gate_->enter();
  if (!keep_alive) return core::explained(Code::shut_down);
  std::string spec_text = shape->identity();
  const Key identity = core::digest(spec_text);
  spec_text.resize(std::min(spec_text.size(), core::max_spec_text_bytes));
  std::optional<CacheTable::Opened> opened;
  while (!opened) {
    Status waited = await(settings_.timeouts.join, [&](const auto& then) {
      opened = node_actors_->open(identity, shape->part_bytes(), spec_text, true, keep_alive,
                                  [then] { then({}); });
      if (opened) then({});
    });
    if (!waited) return waited;
  }
  if (!opened->status) return opened->status;
  const CacheTable::Cache& cache = *opened->cache;
  if (settings_.cluster.is_set()) {
    // Until the blocks are announced, a match may miss some that the cluster has. It is never
    // wrong.
    (void)await(settings_.timeouts.peer,
                [&](auto then) { node_actors_->await_blocks(cache.route, std::move(then)); });
  }
  if (settings_.cluster.is_set() || settings_.store.url) {
    (void)await(settings_.timeouts.join,
                [&](auto then) { node_actors_->await_store(cache.route, std::move(then)); });
  }
  return std::make_shared<CacheState>(CacheState{
      gate_, &cache.route, cache.epoch, std::make_shared<const core::Shape>(std::move(*shape)),
      settings_.timeouts, gpus_, id_, identity, correlator_, counters_,
      &counters_->counts_of(identity, spec.model), cache.events, std::move(opened->use)});
}

Status Node::prepare_gpu(std::int16_t gpu) {
  // Each step takes its own `KeepAlive`, so that a shutdown does not wait for all the pinning.
  const auto with_gpus = [this, gpu](const std::function<Status(core::Gpus&)>& step) -> Status {
    const core::KeepAlive keep_alive = gate_->enter();
    if (!keep_alive) return core::explained(Code::shut_down);
    const std::shared_ptr<core::Gpus> gpus = gpus_.lock();
    if (!gpus) return {Code::unsupported_memory_type, "this build of kvactor has no CUDA support"};
    Status usable = gpus->use(gpu);
    return usable ? step(*gpus) : usable;
  };
  Status status = with_gpus([](core::Gpus& /*gpus*/) { return Status(); });
  for (const core::Direction direction : {core::Direction::load, core::Direction::save}) {
    if (!status) return status;
    status = await(gpu_stream_timeout, [&](auto then) {
      node_actors_->prepare_gpu_stream(gpu, direction, std::move(then));
    });
  }
  if (status && settings_.cluster.is_set()) {
    // A keeper's pool that is mapped later than this is pinned in the background.
    (void)await(settings_.timeouts.peer,
                [&](auto then) { node_actors_->await_pools(std::move(then)); });
  }
  for (bool has_pinned = true; status && has_pinned;) {
    status = with_gpus([&](core::Gpus& gpus) {
      has_pinned = gpus.pin_next();
      return Status();
    });
  }
  return status;
}

Status Node::flush_all(Duration timeout) {
  const core::Time limit = core::deadline_after(gate_->now(), timeout);
  Status first_failure;
  const core::KeepAlive keep_alive = gate_->enter();
  if (!keep_alive) return {};
  for (const core::CacheId cache : node_actors_->caches().ids()) {
    Status status = await(limit - gate_->now(), [&](auto then) {
      node_actors_->flush(cache, limit - gate_->now(), std::move(then));
    });
    if (first_failure) first_failure = std::move(status);
  }
  return first_failure;
}

Status Node::forget_disk(const std::string& place) {
  const Duration timeout = settings_.timeouts.join;
  auto request = messages::make<pb::Forget>(messages::context_for(timeout));
  request.set_place(place);
  return await(timeout + shutdown_timeout,
               [&](auto then) { node_actors_->forget_disk(std::move(request), std::move(then)); });
}

std::optional<BlockPath> Node::block_path() const {
  using core::link::Path;
  if (!settings_.cluster.has_address()) return std::nullopt;
  if (!settings_.cluster.trusts_network()) return BlockPath{Path::tls};
  const std::string& obstacle = node_actors_->rdma_obstacle();
  return BlockPath{obstacle.empty() ? Path::rdma : Path::tcp, obstacle};
}

Result<std::vector<LinkProbe>> Node::probe_links() {
  const core::KeepAlive keep_alive = gate_->enter();
  if (!keep_alive) return core::explained(Code::shut_down);
  const core::Time deadline = core::deadline_after(gate_->now(), settings_.timeouts.join);
  while (!node_actors_->has_roster()) {
    if (gate_->now() >= deadline) {
      return Status(Code::unreachable, "the leader has not listed its nodes within timeouts.join");
    }
    (void)await(shutdown_timeout, [this](const auto& then) {
      node_actors_->post([then] { then({}); }, std::chrono::milliseconds(5));
    });
  }
  // Each probe ends by itself when its link is silent, so this limit is only for a slow one.
  const Duration limit = 2 * settings_.timeouts.peer + std::chrono::minutes(1);
  const auto probes = std::make_shared<std::vector<LinkProbe>>();
  Status status = await(limit, [&](const auto& then) {
    node_actors_->probe_links([probes, then](std::vector<LinkProbe> found) {
      *probes = std::move(found);
      then({});
    });
  });
  if (!status) return status;
  return std::move(*probes);
}

Statistics Node::statistics() const {
  return read_statistics(*counters_);
}

pb::Metrics Node::metrics() const {
  return metrics_of(id_, settings_, *counters_, *gate_);
}

Result<pb::Metrics> Node::poll_metrics(Duration timeout) {
  if (!settings_.cluster.is_set()) return metrics();
  const auto all = std::make_shared<pb::Metrics>();
  const Status status = await(timeout + shutdown_timeout, [&](auto then) {
    node_actors_->poll(messages::make<pb::Poll>(messages::context_for(timeout)),
                       [all, then](const pb::Polled& answer) {
                         const bool is_read = all->ParseFromString(answer.metrics());
                         then(is_read ? messages::status_of(answer) : messages::malformed());
                       });
  });
  if (!status) return status;
  return std::move(*all);
}

void Node::shutdown() {
  correlator_->close();
  // The node leaves its cluster first, since that also ends every wait for another node.
  if (core::KeepAlive keep_alive = gate_->enter(); keep_alive && !is_departing_.exchange(true)) {
    if (counters_->spans->is_on()) drain_spans(*gate_, keep_alive, counters_->spans);
    node_actors_->depart(std::move(keep_alive));
  }
  gate_->close([node_actors = node_actors_.get()] { node_actors->stop(); });
  if (gate_->is_in_callback()) return;
  if (join()) call_sink(*counters_->spans, &core::SpanLog::close);
}

bool Node::join() {
  const std::lock_guard lock(shutdown_mutex_);
  if (!give_up_at_) give_up_at_ = gate_->now() + shutdown_timeout;
  if (joined_ || !gate_->wait_until_drained(*give_up_at_)) return false;
  std::unique_lock pool_lock(pool_released_->mutex);
  if (!gate_->wait(pool_lock, pool_released_->changed, *give_up_at_,
                   [this] { return pool_released_->is_set; })) {
    return false;
  }
  pool_lock.unlock();
  node_actors_->join();
  joined_ = true;
  return true;
}

}  // namespace kvactor::detail
