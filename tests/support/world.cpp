#include "tests/support/world.hpp"

#include <algorithm>
#include <random>
#include <set>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scheduled_actor.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <fmt/format.h>

#include "backends/memory/host_copy.hpp"
#include "core/assert.hpp"
#include "runtime/wiring/node.hpp"
#include "runtime/wiring/node_actors.hpp"
#include "tests/support/attach_disks.hpp"

namespace kvactor::test {
namespace {

/// The next actor is picked among at most this many. Otherwise a test that starts thousands of
/// actors would take quadratic time.
constexpr std::size_t most_candidates = 128;

struct InstantQueue final : core::disk::Queue {
  void submit(std::shared_ptr<core::disk::PartIo> io,
              std::shared_ptr<core::disk::Completions> completions) override {
    io->finish(io->request().run());
    completions->post(std::move(io));
  }
  void submit(std::shared_ptr<core::disk::FileTask> task,
              std::shared_ptr<core::disk::Completions> completions) override {
    task->run();
    completions->post(std::move(task));
  }
};

caf::scheduled_actor& actor_of(caf::resumable* job) {
  return dynamic_cast<caf::scheduled_actor&>(*job);
}

}  // namespace

struct TestConfig : caf::actor_system_config {
  TestConfig() {
    set("scheduler.policy", caf::atom("testing"));
    set("logger.inline-output", true);
  }
};

struct HookedCopier final : core::Copier {
  Code copy(std::span<const core::Run> runs, std::uint64_t job_bytes) noexcept override {
    const Code code = hook ? std::function(hook)() : Code::ok;
    ++chunks;
    return code == Code::ok ? real->copy(runs, job_bytes) : code;
  }

  std::shared_ptr<core::Copier> real = backends::make_host_copier();
  std::function<Code()> hook;
  std::size_t chunks = 0;
};

struct World::State {
  explicit State(std::uint64_t seed) : random(seed) {}

  bool step() {
    std::vector<std::size_t> ready;
    for (std::size_t i = 0; i < scheduler.jobs.size() && ready.size() < most_candidates; ++i) {
      if (!frozen.contains(actor_of(scheduler.jobs[i]).name())) ready.push_back(i);
    }
    if (!disks.empty() && random() % (ready.size() + 1) == 0 &&
        std::ranges::any_of(disks, &SimDisk::step))
      return true;
    if (ready.empty()) return false;
    std::swap(scheduler.jobs.front(), scheduler.jobs[ready[random() % ready.size()]]);
    history = history * 1099511628211U +
              std::hash<std::string_view>()(actor_of(scheduler.jobs.front()).name());
    scheduler.run_once();
    return true;
  }

  /// One message, or else the next timer, or else `limit`. False when that is reached.
  bool step_until(core::Time limit) {
    if (step()) return true;
    auto& clock = scheduler.clock();
    constexpr core::Time never = core::Time::max();
    core::Time due = clock.has_pending_timeout() ? clock.schedule().begin()->first : never;
    for (const SimDisk* disk : disks) due = std::min(due, disk->next_due());
    const bool has_timer = due != never && due <= limit;
    if (!has_timer && limit == never) return false;
    const core::Time next = has_timer ? due : limit;
    clock.advance_time(std::max(next - clock.now(), Duration::zero()));
    return has_timer;
  }

  TestConfig config;
  caf::actor_system system{config};
  caf::scheduler::test_coordinator& scheduler =
      static_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  const core::Time start = scheduler.clock().now();
  std::mt19937_64 random;
  std::set<std::string, std::less<>> frozen;
  std::uint64_t history = 0;
  std::shared_ptr<HookedCopier> copier = std::make_shared<HookedCopier>();
  std::vector<SimDisk*> disks;
  std::weak_ptr<detail::Node> node;
  Runtime runtime;
};

World::World(WorldOptions options) : state_(std::make_unique<State>(options.seed)) {
  config::Settings settings;
  settings.memory.size_bytes = options.pool_bytes;
  settings.memory.max_blocks = options.max_blocks;
  settings.limits = {options.queued_operations, options.queued_bytes};
  settings.copy.lanes = options.lanes;
  State* state = state_.get();
  const auto now = [state] { return state->scheduler.clock().now(); };
  core::WallClock wall_clock = [=, day = options.started_at] {
    return day + (now() - state->start);
  };
  detail::StandIns on_disks;
  on_disks.now = now;
  state->disks = options.disks;
  if (options.disk != nullptr) state->disks.insert(state->disks.begin(), options.disk);
  attach_disks(state->disks, options.disk_bytes, settings, on_disks);
  if (state->disks.empty() && options.folder) {
    settings.disk = {{*options.folder}, options.disk_bytes};
    on_disks.disks.push_back({.queue = std::make_shared<InstantQueue>()});
  }
  if (options.bucket) {
    settings.store.url = SimBucket::url;
    settings.store.size_bytes = options.store_bytes;
    wall_clock = options.bucket->clock_for(now);
  }
  static std::uint64_t worlds = 0;
  settings.backends = options.backends;
  // Faulting in a pool that a test hardly uses would take most of its time.
  state->frozen.insert("pool_warmer");
  auto node =
      detail::Node::start(settings,
                          {.system = &state->system,
                           .now = now,
                           .step = [state](core::Time limit) { return state->step_until(limit); },
                           .copier = state->copier,
                           .policy = std::move(options.policy),
                           .disks = std::move(on_disks.disks),
                           .disk_seed = ++worlds,
                           .extra_sources = std::move(options.extra_sources),
                           .runs_short_calls = options.runs_short_calls,
                           .wall_clock = wall_clock,
                           .bucket = options.bucket},
                          options.service);
  KVACTOR_ASSERT(node.ok());
  state->node = *node;
  state->runtime = Runtime(std::move(*node));
}

World::~World() {
  thaw();
  on_chunk(nullptr);
  for (SimDisk* disk : state_->disks) disk->is_frozen = false;
  state_->runtime = Runtime();
  state_->frozen.clear();
  run_until_idle();
  while (std::ranges::any_of(state_->disks, &SimDisk::is_busy))
    state_->step_until(core::Time::max());
}

Runtime& World::runtime() {
  return state_->runtime;
}

std::shared_ptr<detail::Node> World::node() {
  return state_->node.lock();
}

Cache World::open(const CacheSpec& spec) {
  Result<Cache> cache = runtime().open(spec);
  KVACTOR_ASSERT(cache.ok());
  return *cache;
}

bool World::step() {
  return state_->step();
}

void World::run_until_idle() {
  while (step()) continue;
}

void World::run_until(const std::function<bool()>& done) {
  while (!done()) {
    const bool stepped = step();
    KVACTOR_ASSERT(stepped);
  }
}

void World::advance(Duration time) {
  const core::Time limit = state_->scheduler.clock().now() + time;
  while (state_->step_until(limit)) continue;
}

void World::skip(Duration time) {
  state_->scheduler.advance_time(time);
}

Duration World::elapsed() const {
  return state_->scheduler.clock().now() - state_->start;
}

void World::freeze(const std::string& actor) {
  state_->frozen.insert(actor);
}

void World::thaw() {
  state_->frozen = {"pool_warmer"};
}

std::size_t World::mailbox(const std::string& actor) {
  std::size_t waiting = 0;
  for (caf::resumable* job : state_->scheduler.jobs) {
    if (actor_of(job).name() == actor) waiting += actor_of(job).mailbox().size();
  }
  return waiting;
}

void World::on_chunk(std::function<Code()> hook) {
  state_->copier->hook = std::move(hook);
}

std::size_t World::chunks_copied() const {
  return state_->copier->chunks;
}

namespace {

core::PoolUsage measure(World& world, detail::Node& node) {
  world.run_until_idle();
  std::optional<core::PoolUsage> usage;
  actors::ask(node.node_actors().storage(), messages::Measure{},
              [&](const core::PoolUsage& measured) { usage = measured; });
  world.run_until_idle();
  KVACTOR_ASSERT(usage.has_value());
  return *usage;
}

}  // namespace

std::size_t World::parts_in_pool() {
  return measure(*this, *node()).entries;
}

std::string World::leaks() {
  const core::PoolUsage pool = measure(*this, *node());
  const detail::Gate::Usage gate = node()->gate().usage();
  std::string found;
  const auto check = [&](const char* what, std::uint64_t count) {
    if (count != 0) found += fmt::format("{} {}; ", count, what);
  };
  check("operations", gate.operations);
  check("bytes", gate.bytes);
  check("waiting", gate.waiting);
  check("passes", gate.keep_alives);
  check("leases", pool.leases);
  if (pool.entries == 0) check("slabs", pool.slabs - pool.free_slabs);
  return found;
}

std::uint64_t World::history() const {
  return state_->history;
}

}  // namespace kvactor::test
