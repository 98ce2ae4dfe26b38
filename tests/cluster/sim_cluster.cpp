#include "tests/cluster/sim_cluster.hpp"

#include <array>
#include <numeric>
#include <random>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/test_multiplexer.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <caf/scoped_actor.hpp>
#include <fmt/format.h>

#include "actors/network.hpp"
#include "backends/host_copy.hpp"
#include "core/assert.hpp"
#include "messages/remote_types.hpp"
#include "runtime/ensemble.hpp"
#include "runtime/network/middleman.hpp"
#include "tests/cluster/sim_fabric.hpp"
#include "tests/support/sim_disk.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace kvactor::test {
namespace {

using core::cluster::NodeId;

struct TestConfig : caf::actor_system_config {
  explicit TestConfig(NodeId id) {
    set("scheduler.policy", caf::atom("testing"));
    set("logger.inline-output", true);
    set("middleman.network-backend", caf::atom("testing"));
    detail::load_middleman(*this, id, peer_timeout);
    messages::add_remote_types(*this);
  }
};

/// On CAF's test multiplexer, the broker that a system starts with is never freed. The tests with
/// real sockets check that one for leaks.
caf::actor_system start_system(TestConfig& config) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler caf_leaks;
#endif
  return caf::actor_system(config);
}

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

struct SimCluster::State {
  struct End {
    SimNode* node = nullptr;
    caf::io::scribe_ptr scribe;
  };
  using Link = std::array<End, 2>;

  State(CacheSpec its_spec, Spread its_spread, std::uint64_t seed)
      : spec(std::move(its_spec)), spread(its_spread), random(seed) {}

  SimNode* find(const std::string& address);
  bool carry(End& from, End& to);
  bool move(std::size_t which);
  bool step();
  void skip(Duration time);
  void note(std::uint64_t fact) { history = core::cluster::mix(history, fact); }
  bool step_until(core::Time limit);

  CacheSpec spec;
  Spread spread;
  std::mt19937_64 random;
  core::Time now = core::Time() + 1s;
  const core::Time start = now;
  SimFabric fabric;
  std::vector<std::unique_ptr<SimNode>> nodes;
  /// A move may add to them, and start other moves.
  std::vector<std::shared_ptr<Link>> links;
  std::uint64_t history = 0;
  std::function<void()> after_move;
  std::int64_t last_handle = 0;
  SimNode* leader = nullptr;
  /// While it is set, no other node runs.
  SimNode* dying = nullptr;
};

class SimCluster::SimNode final : public Node {
 public:
  SimNode(State& its_state, NodeId its_id) : state(its_state), id(its_id) {
    scheduler.clock().current_time = state.now;
  }

  void start(const NodeOptions& options);

  void kill() override {
    is_cut_off = true;
    is_frozen = false;
    frozen_actor.clear();
    hang_up(nullptr);
    if (disk != nullptr) disk->kill();
    SimNode* const before = std::exchange(state.dying, this);
    runtime = Runtime();
    while (step() || (disk != nullptr && disk->is_busy() && state.step_until(core::Time::max()))) {
    }
    state.dying = before;
    disk = nullptr;
    is_cut_off = false;
  }

  void make_leader() override { state.leader = this; }
  std::size_t parts_in_pool() override { return measure().entries; }

  [[nodiscard]] bool is_pool_mapped() const override { return !pool.expired(); }

  std::string leaks() override {
    const core::Store::Usage store = measure();
    const std::size_t slabs = store.entries == 0 ? store.slabs - store.free_slabs : 0;
    const detail::Gate::Usage gate = node->gate().usage();
    if (store.leases + slabs + gate.operations + gate.bytes + gate.passes == 0) return {};
    return fmt::format("node {}: {} leases, {} slabs, {} operations, {} bytes, {} passes; ",
                       address(), store.leases, slabs, gate.operations, gate.bytes, gate.passes);
  }

  Backlog backlog() override {
    const detail::Gate::Usage gate = node->gate().usage();
    Backlog backlog{gate.operations, gate.waiting, gate.passes};
    for (caf::resumable* job : scheduler.jobs) {
      backlog.longest_mailbox = std::max(backlog.longest_mailbox, actor_of(job).mailbox().size());
    }
    return backlog;
  }

  [[nodiscard]] std::string address() const { return std::to_string(id >> 40U); }
  [[nodiscard]] bool runs() const {
    return state.dying != nullptr ? state.dying == this : !is_frozen;
  }
  [[nodiscard]] bool is_reachable() const { return runs() && !is_cut_off; }

  /// Closes this end of its links to that node, or to all.
  void hang_up(const caf::node_id* other) {
    for (const auto& each : std::vector(state.links)) {
      State::Link& link = *each;
      for (const std::size_t own : {0, 1}) {
        if (link[own].node != this) continue;
        if (other == nullptr || link[1 - own].node->system.node() == *other) close(link[own]);
      }
    }
  }

  void close(State::End& end) {
    if (!end.scribe->detached()) end.scribe->detach(&multiplexer, true);
    multiplexer.flush_runnables();
  }

  template <class Move>
  bool attempt(Move move) {
    return around_move ? around_move(move) : move();
  }

  bool step() {
    std::vector<std::size_t> ready;
    for (std::size_t i = 0; i < scheduler.jobs.size(); ++i) {
      const std::string_view name = actor_of(scheduler.jobs[i]).name();
      // Faulting in a pool that a test hardly uses would take most of its time.
      if (name != frozen_actor && (name != "pool_warmer" || !published)) ready.push_back(i);
    }
    if (state.random() % (ready.size() + 1) == 0 &&
        (multiplexer.try_exec_runnable() || (disk != nullptr && disk->step()))) {
      return true;
    }
    if (ready.empty()) return false;
    std::swap(scheduler.jobs.front(), scheduler.jobs[ready[state.random() % ready.size()]]);
    state.note(std::hash<std::string_view>()(actor_of(scheduler.jobs.front()).name()));
    scheduler.run_once();
    return true;
  }

  State& state;
  const NodeId id;
  TestConfig config{id};
  caf::actor_system system = start_system(config);
  caf::scheduler::test_coordinator& scheduler =
      static_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  caf::io::network::test_multiplexer& multiplexer =
      static_cast<caf::io::network::test_multiplexer&>(system.middleman().backend());
  SimDisk* disk = nullptr;
  detail::Node* node = nullptr;
  /// Null once its network has stopped.
  caf::strong_actor_ptr published;
  std::weak_ptr<core::PoolMemory> pool;
  /// As the mailbox of a broker that has stopped may keep it.
  caf::strong_actor_ptr remembered;

 private:
  core::Store::Usage measure() {
    while (state.step()) continue;
    const caf::scoped_actor self(system);
    auto answer = self->request(node->ensemble().storage(), caf::infinite, messages::Measure{});
    while (state.step()) continue;
    core::Store::Usage usage;
    answer.receive([&](const core::Store::Usage& measured) { usage = measured; },
                   [](const caf::error&) { KVACTOR_ASSERT(false); });
    return usage;
  }
};

class SimCluster::SimNetwork final : public actors::Network {
 public:
  explicit SimNetwork(SimNode& node) : node_(node), state_(node.state) {}

  void publish(caf::strong_actor_ptr actor) override { node_.published = std::move(actor); }

  void elect(Then<core::cluster::Leadership> then) override {
    if (node_.is_cut_off) return then(Status(Code::unreachable, "the election is out of reach"));
    if (state_.leader == nullptr) state_.leader = &node_;
    then(core::cluster::Leadership{state_.leader == &node_, state_.leader->address()});
  }

  void connect(const std::string& address, Then<caf::strong_actor_ptr> then) override {
    SimNode& other = *state_.find(address);
    const Status refused(Code::unreachable, "node " + address + " does not answer");
    if (node_.is_cut_off || !other.is_reachable() || !other.published) return then(refused);
    other.hang_up(&node_.system.node());
    const auto scribe_of = [this](SimNode& node) {
      return node.multiplexer.new_scribe(
          caf::io::connection_handle::from_int(++state_.last_handle));
    };
    const State::Link link = *state_.links.emplace_back(std::make_shared<State::Link>(
        State::Link{{{&node_, scribe_of(node_)}, {&other, scribe_of(other)}}}));
    constexpr std::uint16_t port = 1;
    caf::anon_send(broker_of(other), caf::publish_atom::value, link[1].scribe, port,
                   other.published, std::set<std::string>());
    other.multiplexer.flush_runnables();
    // CAF dereferences a null pointer when it spawns a function that has no arguments.
    const auto call = [then, refused](caf::event_based_actor* self,
                                      int /*unused*/) -> caf::behavior {
      self->set_error_handler([=](caf::error&) {
        then(refused);
        self->quit();
      });
      return {[=](const caf::node_id&, caf::strong_actor_ptr& actor, const std::set<std::string>&) {
        then(std::move(actor));
        self->quit();
      }};
    };
    caf::send_as(node_.system.spawn(call, 0), broker_of(node_), caf::connect_atom::value,
                 link[0].scribe, port);
    node_.multiplexer.flush_runnables();
  }

  void disconnect(const caf::node_id& node) override { node_.hang_up(&node); }

  void map_pool(NodeId node, Then<std::shared_ptr<core::PoolMemory>> then) override {
    const SimNode& owner = *state_.find(std::to_string(node >> 40U));
    if (!owner.published) return then(Status(Code::unreachable, "it has gone"));
    then(owner.pool.lock());
  }

  void stop() override {
    node_.hang_up(nullptr);
    node_.remembered = std::exchange(node_.published, nullptr);
    if (state_.leader == &node_) state_.leader = nullptr;
  }

 private:
  static caf::actor broker_of(SimNode& node) {
    return node.system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
  }

  SimNode& node_;
  State& state_;
};

void SimCluster::SimNode::start(const NodeOptions& options) {
  config::Settings settings;
  settings.memory.size_bytes = options.pool_bytes;
  settings.memory.max_blocks = options.max_blocks;
  settings.memory.policy = options.policy;
  settings.limits = {options.queued_operations, options.queued_bytes};
  settings.copy.lanes = options.lanes;
  settings.timeouts.peer = peer_timeout;
  settings.cluster.name = options.cluster;
  settings.cluster.staging_bytes = options.staging_bytes;
  settings.cluster.is_keeper = options.is_keeper;
  if (options.starts_without_leader) settings.cluster.without_leader = "start";
  is_cut_off = options.is_cut_off;

  detail::StandIns stand_ins;
  stand_ins.system = &system;
  stand_ins.now = [this] { return state.now; };
  stand_ins.step = [this](core::Time limit) { return state.step_until(limit); };
  stand_ins.copier = std::make_shared<HookedCopier>(*this);
  stand_ins.gpus = options.gpus;
  if (options.disk != nullptr) {
    settings.disk = {"simulated", options.disk_bytes};
    disk = options.disk;
    stand_ins.disk = disk->attach(stand_ins.now);
  }
  stand_ins.cluster = {id,
                       options.host.value_or(state.spread == Spread::one_host ? 1 : id),
                       std::make_shared<SimNetwork>(*this),
                       state.fabric.attach(address()),
                       [this](auto memory) { pool = memory; },
                       [this](const std::string& warning) { warnings.push_back(warning); }};
  auto started = detail::Node::start(settings, std::move(stand_ins));
  status = started.status();
  if (!started) return;
  node = started->get();
  runtime = Runtime(std::move(*started));
  if (!options.is_keeper) cache = *runtime.open(state.spec);
}

SimCluster::SimNode* SimCluster::State::find(const std::string& address) {
  return nodes.at(std::stoul(address) - 1).get();
}

/// Moves one message, or the news that the link is closed.
bool SimCluster::State::carry(End& from, End& to) {
  if (to.scribe->detached() || !to.node->runs()) return false;
  const bool is_cut = from.node->is_cut_off || to.node->is_cut_off;
  auto& sent = from.node->multiplexer.output_buffer(from.scribe->hdl());
  auto& arrived = to.node->multiplexer.virtual_network_buffer(to.scribe->hdl());
  if (!is_cut && !sent.empty()) {
    note(sent.size());
    from.node->link_bytes += sent.size();
    to.node->link_bytes += sent.size();
    arrived.insert(arrived.end(), sent.begin(), sent.end());
    sent.clear();
  }
  const auto read = [&] { return to.node->multiplexer.try_read_data(to.scribe->hdl()); };
  if (!arrived.empty() && to.node->attempt(read)) return true;
  if (is_cut || !from.scribe->detached()) return false;
  to.node->close(to);
  return true;
}

/// The moves are the fabric's, each node's, and each link's in both directions.
bool SimCluster::State::move(std::size_t which) {
  if (which-- == 0) return fabric.step();
  if (which < nodes.size()) {
    SimNode& node = *nodes[which];
    return node.runs() && node.attempt([&] { return node.step(); });
  }
  which -= nodes.size();
  const std::shared_ptr<Link> link = links[which / 2];
  return carry((*link)[which % 2], (*link)[1 - which % 2]);
}

bool SimCluster::State::step() {
  std::erase_if(links, [](const auto& link) {
    return (*link)[0].scribe->detached() && (*link)[1].scribe->detached();
  });
  // A stride without a common factor visits each once.
  const std::size_t count = 1 + nodes.size() + 2 * links.size();
  std::size_t stride = 1 + random() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  for (std::size_t tried = 0, which = random() % count; tried < count; ++tried) {
    if (!move(which = (which + stride) % count)) continue;
    note(which + static_cast<std::uint64_t>(now.time_since_epoch().count()));
    if (after_move) after_move();
    return true;
  }
  return false;
}

void SimCluster::State::skip(Duration time) {
  now += time;
  for (const auto& node : nodes) node->scheduler.clock().advance_time(time);
}

/// One move, or else the next timer, or else `limit`. False when that is reached.
bool SimCluster::State::step_until(core::Time limit) {
  if (step()) return true;
  core::Time due = core::Time::max();
  for (const auto& node : nodes) {
    auto& clock = node->scheduler.clock();
    if (clock.has_pending_timeout()) due = std::min(due, clock.schedule().begin()->first);
    if (node->disk != nullptr && node->runs()) due = std::min(due, node->disk->next_due());
  }
  skip(std::max(std::min(due, limit) - now, Duration::zero()));
  return due <= limit;
}

SimCluster::SimCluster(CacheSpec spec, Spread spread, std::uint64_t seed)
    : state_(std::make_unique<State>(std::move(spec), spread, seed)) {
  state_->fabric.is_open = [this](const std::string& from, const std::string& to) {
    const auto is_open = [](const SimNode* node) {
      return node->is_reachable() && !node->is_fabric_cut;
    };
    return is_open(state_->find(from)) && is_open(state_->find(to));
  };
}

SimCluster::~SimCluster() {
  state_->after_move = nullptr;
  for (const auto& node : state_->nodes) {
    node->is_frozen = node->is_cut_off = node->is_fabric_cut = false;
    node->frozen_actor.clear();
    node->on_chunk = nullptr;
    node->on_runs = nullptr;
    node->around_move = nullptr;
  }
  for (const auto& node : state_->nodes) node->runtime = Runtime();
  advance(peer_timeout);
  state_->links.clear();
  state_->nodes.clear();
}

Node& SimCluster::add(const NodeOptions& options) {
  const NodeId id = (state_->nodes.size() + 1) << 40U;
  SimNode& node = *state_->nodes.emplace_back(std::make_unique<SimNode>(*state_, id));
  node.start(options);
  advance(100ms);
  return node;
}

bool SimCluster::step() {
  return state_->step();
}

void SimCluster::run_until_idle() {
  while (step()) continue;
}

void SimCluster::run_until(const std::function<bool()>& done) {
  while (!done()) {
    const bool stepped = step();
    KVACTOR_ASSERT(stepped);
  }
}

void SimCluster::advance(Duration time) {
  const core::Time limit = state_->now + time;
  while (state_->step_until(limit)) continue;
}

Duration SimCluster::elapsed() const {
  return state_->now - state_->start;
}

void SimCluster::skip(Duration time) {
  state_->skip(time);
}

std::uint64_t SimCluster::history() const {
  return state_->history;
}

void SimCluster::after_each_move(std::function<void()> hook) {
  state_->after_move = std::move(hook);
}

void SimCluster::damage_parcels(std::size_t count) {
  state_->fabric.parcels_to_damage = count;
}

std::size_t SimCluster::parcels_in_flight() const {
  return state_->fabric.parcels_in_flight();
}

std::string SimCluster::leaks() {
  advance(4 * peer_timeout);
  std::string found;
  for (const auto& node : state_->nodes) {
    if (node->published && !node->is_frozen) found += node->leaks();
  }
  return found;
}

}  // namespace kvactor::test
