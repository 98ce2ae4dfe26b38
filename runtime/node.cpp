#include "runtime/node.hpp"

#include <numeric>
#include <random>
#include <utility>

#include "backends/host_copy.hpp"
#include "backends/shared_memory.hpp"
#include "core/geometry.hpp"
#include "core/policies.hpp"
#include "core/refusal.hpp"
#include "core/tally.hpp"
#include "cuda/gpus.hpp"
#include "runtime/cache_state.hpp"
#include "runtime/ensemble.hpp"

namespace kvactor::detail {
namespace {

constexpr Duration shutdown_patience = std::chrono::seconds(2);

/// The ids of writes outlive the process on disk, so no two processes may count through the same.
std::uint64_t random_first_id() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>(0, std::uint64_t{1} << 61U)(random);
}

}  // namespace

Result<std::shared_ptr<Node>> Node::start(const config::Settings& settings, StandIns stand_ins) {
  auto memory = backends::map_shared_memory(settings.memory.size_bytes);
  if (!memory) return memory.status();
  auto counters = std::make_shared<core::Counters>();
  std::optional<OpenDisk> disk;
  if (settings.disk.path) {
    stand_ins.disk.counters = counters;
    Result<OpenDisk> opened = open_disk(settings, std::move(stand_ins.disk));
    if (!opened) return opened.status();
    disk = std::move(*opened);
  }
  return std::make_shared<Node>(settings, std::move(stand_ins), std::move(*memory),
                                std::move(counters), std::move(disk));
}

Node::Node(const config::Settings& settings, StandIns stand_ins,
           std::shared_ptr<core::PoolMemory> memory, std::shared_ptr<core::Counters> counters,
           std::optional<OpenDisk> disk)
    : settings_(settings), counters_(std::move(counters)) {
  if (!stand_ins.now) stand_ins.now = [] { return std::chrono::steady_clock::now(); };
  if (!stand_ins.copier) stand_ins.copier = backends::make_host_copier();
  if (!stand_ins.policy) stand_ins.policy = core::make_policy(settings.memory.policy);

  ensemble_ = std::make_unique<Ensemble>(settings, stand_ins.system);
  Ensemble* const ensemble = ensemble_.get();
  gate_ = std::make_shared<Gate>(
      settings.limits.queued_operations, settings.limits.queued_bytes,
      Gate::Hooks{[ensemble](core::Time when) { ensemble->set_timer(when); },
                  [ensemble](std::function<void()> call) { ensemble->post(std::move(call)); },
                  std::move(stand_ins.now), std::move(stand_ins.step)},
      stand_ins.system == nullptr ? random_first_id() : 0);
  // GPUs and the disk let go of the pool last, when they have nothing in flight.
  auto on_release = [memory, signal = pool_released_](core::PoolMemory* /*pool*/) mutable {
    memory = nullptr;
    const std::lock_guard lock(signal->mutex);
    signal->is_set = true;
    signal->changed.notify_all();
  };
  const std::shared_ptr<core::PoolMemory> pool(memory.get(), std::move(on_release));
  std::shared_ptr<core::Gpus> gpus = cuda::make_gpus(pool);
  gpus_ = gpus;
  ensemble->start({std::move(memory), pool, std::move(stand_ins.policy), stand_ins.copier,
                   std::move(gpus), counters_, std::move(disk),
                   [gate = gate_] { gate->expire(); }});
}

Node::~Node() {
  shutdown();
  // Threads that are stuck, or that are running this very destructor, still need their system.
  if (!joined_) backends::leak(std::move(ensemble_));
}

Result<Cache> Node::open(const CacheSpec& spec) {
  Result<core::Shape> shape = core::Shape::from(spec);
  if (!shape) return shape.status();
  if (Status status = check_room(*shape); !status) return status;
  const Pass pass = gate_->enter();
  if (!pass) return core::explained(Code::shut_down);
  const Result<Ensemble::OpenCache> opened = ensemble_->open(*shape);
  if (!opened) return opened.status();
  return Cache(std::make_shared<CacheState>(CacheState{
      gate_, opened->route, opened->epoch, std::make_shared<const core::Shape>(std::move(*shape)),
      settings_.timeouts, gpus_}));
}

Status Node::check_room(const core::Shape& shape) const {
  const std::uint64_t pool_bytes = settings_.memory.size_bytes;
  const std::vector<std::uint64_t> parts = shape.part_bytes();
  if (Status status = check_disk_room(settings_, parts); !status) return status;
  if (pool_bytes == 0 || core::Geometry(pool_bytes).holds(1, parts)) return {};
  return core::refuse(Code::no_space,
                      "a pool of {} bytes (memory.size) is too small for a block of {} bytes and "
                      "the pool's own bookkeeping",
                      pool_bytes, std::accumulate(parts.begin(), parts.end(), std::uint64_t{0}));
}

Statistics Node::statistics() const {
  const core::Counters& now = *counters_;
  return {.hits = {.memory = now.memory_hits.get(), .disk = now.disk_hits.get()},
          .disk = {.used_bytes = now.disk_used_bytes.get(),
                   .read_bytes = now.disk_read_bytes.get(),
                   .gds_read_bytes = now.gds_read_bytes.get(),
                   .written_bytes = now.disk_written_bytes.get(),
                   .spills_waiting = now.spills_waiting.get(),
                   .spills_written = now.spills_written.get(),
                   .spills_failed = now.spills_failed.get(),
                   .spills_dropped = now.spills_dropped.get(),
                   .checksum_failures = now.checksum_failures.get(),
                   .io_errors = now.disk_errors.get(),
                   .uses_io_uring = now.uses_io_uring,
                   .uses_direct_io = now.uses_direct_io}};
}

void Node::shutdown() {
  gate_->close([ensemble = ensemble_.get()] { ensemble->stop(); });
  if (gate_->is_in_callback()) return;
  const std::lock_guard lock(shutdown_mutex_);
  if (!give_up_at_) give_up_at_ = gate_->now() + shutdown_patience;
  if (joined_ || !gate_->wait_until_drained(*give_up_at_)) return;
  std::unique_lock pool_lock(pool_released_->mutex);
  if (!gate_->wait(pool_lock, pool_released_->changed, *give_up_at_,
                   [this] { return pool_released_->is_set; }))
    return;
  pool_lock.unlock();
  ensemble_->join();
  joined_ = true;
}

}  // namespace kvactor::detail
