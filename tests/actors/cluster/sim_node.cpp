#include "tests/actors/cluster/sim_node.hpp"

#include <caf/scheduled_actor.hpp>
#include <fmt/format.h>

#include "backends/memory/host_copy.hpp"
#include "core/assert.hpp"
#include "runtime/links/middleman.hpp"
#include "runtime/wiring/node_actors.hpp"
#include "tests/actors/cluster/sim_network.hpp"
#include "tests/support/attach_disks.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace kvactor::test {
namespace {

/// The next actor is picked among so many, or a node that ends thousands would take quadratic time.
constexpr std::size_t most_candidates = 128;

caf::scheduled_actor& actor_of(caf::resumable* job) {
  return dynamic_cast<caf::scheduled_actor&>(*job);
}

struct HookedCopier final : core::Copier {
  explicit HookedCopier(const Node& its_node) : node(its_node) {}

  Code copy(std::span<const core::Run> runs, std::uint64_t job_bytes) noexcept override {
    if (node.on_chunk) std::function<void()>{node.on_chunk}();
    const Code code = node.on_runs ? node.on_runs(runs) : Code::ok;
    return code == Code::ok ? real->copy(runs, job_bytes) : code;
  }

  const Node& node;
  std::shared_ptr<core::Copier> real = backends::make_host_copier();
};

}  // namespace

SimCluster::SimNode::SystemConfig::SystemConfig(core::cluster::NodeId node_id) {
  set("scheduler.policy", caf::atom("testing"));
  set("logger.inline-output", true);
  set("middleman.network-backend", caf::atom("testing"));
  detail::load_middleman(*this, node_id, peer_timeout);
}

/// On CAF's test multiplexer, the broker that a system starts with is never freed. The tests with
/// real sockets check that one for leaks.
caf::actor_system SimCluster::SimNode::start_system(SystemConfig& its_config) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler caf_leaks;
#endif
  return caf::actor_system(its_config);
}

void SimCluster::SimNode::start(const NodeOptions& options) {
  config::Settings settings;
  settings.memory.size_bytes = options.pool_bytes;
  settings.memory.max_blocks = options.max_blocks;
  settings.memory.policy = options.policy;
  settings.limits = {options.queued_operations, options.queued_bytes};
  settings.copy.lanes = options.lanes;
  settings.timeouts.peer = peer_timeout;
  if (!options.cluster.empty()) settings.cluster.name = options.cluster;
  settings.cluster.staging_bytes = options.staging_bytes;
  settings.cluster.is_keeper = options.is_keeper;
  settings.cluster.seeks_lead = options.seeks_lead;
  loses_elections = options.loses_elections;
  if (options.starts_without_leader) settings.cluster.without_leader = "start";
  is_cut_off = options.is_cut_off;
  frozen_actor = options.frozen_actor;

  detail::StandIns stand_ins;
  stand_ins.system = &system;
  stand_ins.now = [this] { return state.now; };
  stand_ins.step = [this](core::Time limit) { return state.step_until(limit); };
  stand_ins.copier = std::make_shared<HookedCopier>(*this);
  stand_ins.gpus = options.gpus;
  stand_ins.runs_short_calls = options.runs_short_calls;
  if (options.make_policy) stand_ins.policy = options.make_policy();
  disks = options.disks;
  if (options.disk != nullptr) disks.insert(disks.begin(), options.disk);
  attach_disks(disks, options.disk_bytes, settings, stand_ins);
  stand_ins.disk_seed = id;
  if (options.bucket) {
    settings.store.url = options.store_url;
    settings.store.size_bytes = options.store_bytes;
    stand_ins.bucket = options.bucket;
    stand_ins.wall_clock = options.bucket->clock_for(stand_ins.now);
  }
  streams = state.streams.attach(id, options.pool_bytes != 0 ? address() : "");
  stand_ins.cluster = {.node = id,
                       .host = options.host.value_or(state.spread == Spread::one_host ? 1 : id),
                       .network = std::make_shared<SimNetwork>(*this),
                       .streams = streams,
                       .share_pool = [this](auto memory) { pool = memory; },
                       .warn = [this](const std::string& warning) { warnings.push_back(warning); },
                       .records = record_devices()};
  auto started = detail::Node::start(settings, std::move(stand_ins));
  status = started.status();
  if (!started) return;
  node = started->get();
  runtime = Runtime(std::move(*started));
  if (!options.is_keeper) cache = *runtime.open(state.spec);
}

/// A node that is being killed changes no record.
core::cluster::RecordDevices SimCluster::SimNode::record_devices() {
  const auto is_in_reach = [this] { return !is_cut_off && state.cluster.are_records_in_reach; };
  core::cluster::RecordDevices devices{std::make_shared<SimRecords>(state.records, is_in_reach),
                                       state.cluster.keeps_removed_keys};
  for (const SimDisk* disk : disks) {
    auto& [place, shelf] = state.folders[disk];
    if (place.empty()) place = fmt::format("disk-{}", state.folders.size());
    devices.disks.push_back(
        {std::make_shared<SimRecords>(shelf, [this] { return state.dying != this; }), place});
  }
  return devices;
}

void SimCluster::SimNode::kill() {
  is_cut_off = true;
  is_frozen = false;
  frozen_actor.clear();
  hang_up(nullptr);
  state.streams.sever(id);
  for (SimDisk* disk : disks) disk->kill();
  SimNode* const before = std::exchange(state.dying, this);
  runtime = Runtime();
  while (step() ||
         (std::ranges::any_of(disks, &SimDisk::is_busy) && state.step_until(core::Time::max()))) {
  }
  state.dying = before;
  disks.clear();
  is_cut_off = false;
}

std::string SimCluster::SimNode::leaks() {
  const core::PoolUsage held = measure();
  const std::size_t slabs = held.entries == 0 ? held.slabs - held.free_slabs : 0;
  const detail::Gate::Usage gate = node->gate().usage();
  if (held.leases + slabs + gate.operations + gate.bytes + gate.keep_alives == 0) return {};
  return fmt::format("node {}: {} leases, {} slabs, {} operations, {} bytes, {} passes; ",
                     address(), held.leases, slabs, gate.operations, gate.bytes, gate.keep_alives);
}

Backlog SimCluster::SimNode::backlog() {
  const detail::Gate::Usage gate = node->gate().usage();
  Backlog backlog{gate.operations, gate.waiting, gate.keep_alives};
  for (caf::resumable* job : scheduler.jobs) {
    backlog.longest_mailbox = std::max(backlog.longest_mailbox, actor_of(job).mailbox().size());
  }
  return backlog;
}

std::unique_ptr<core::link::Stream> SimCluster::SimNode::open_stream_to(const Node& other) {
  const auto& target = dynamic_cast<const SimNode&>(other);
  std::unique_ptr<core::link::Stream> stream;
  streams->open(target.id, target.address(), [&](auto opened) { stream = std::move(*opened); });
  while (state.step()) continue;
  KVACTOR_ASSERT(stream != nullptr);
  return stream;
}

void SimCluster::SimNode::hang_up(const caf::node_id* other) {
  for (const auto& each : std::vector(state.links)) {
    State::Link& link = *each;
    for (const std::size_t own : {0, 1}) {
      if (link[own].node != this) continue;
      if (other == nullptr || link[1 - own].node->system.node() == *other) close(link[own]);
    }
  }
}

void SimCluster::SimNode::close(State::End& end) {
  if (!end.scribe->detached()) end.scribe->detach(&multiplexer, true);
  multiplexer.flush_runnables();
}

bool SimCluster::SimNode::step() {
  std::vector<std::size_t> ready;
  for (std::size_t i = 0; i < scheduler.jobs.size() && ready.size() < most_candidates; ++i) {
    const std::string_view name = actor_of(scheduler.jobs[i]).name();
    // Faulting in a pool that a test hardly uses would take most of its time.
    if (name != frozen_actor && (name != "pool_warmer" || !published)) ready.push_back(i);
  }
  if (state.random() % (ready.size() + 1) == 0 &&
      (multiplexer.try_exec_runnable() || std::ranges::any_of(disks, &SimDisk::step))) {
    return true;
  }
  if (ready.empty()) return false;
  std::swap(scheduler.jobs.front(), scheduler.jobs[ready[state.random() % ready.size()]]);
  state.note(std::hash<std::string_view>()(actor_of(scheduler.jobs.front()).name()));
  scheduler.run_once();
  return true;
}

core::PoolUsage SimCluster::SimNode::measure() {
  while (state.step()) continue;
  std::optional<core::PoolUsage> usage;
  actors::ask(node->node_actors().storage(), messages::Measure{},
              [&](const core::PoolUsage& measured) { usage = measured; });
  while (state.step()) continue;
  KVACTOR_ASSERT(usage.has_value());
  return *usage;
}

}  // namespace kvactor::test
