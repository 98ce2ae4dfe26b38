#include "runtime/ensemble.hpp"

#include <algorithm>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>

#include "actors/direct.hpp"
#include "backends/signals.hpp"
#include "core/directory.hpp"
#include "core/keys.hpp"
#include "core/limits.hpp"
#include "core/refusal.hpp"
#include "runtime/config/direct_settings.hpp"

namespace kvactor::detail {
namespace {

/// Half of what a shutdown waits in all.
constexpr Duration disk_patience = std::chrono::seconds(1);

class SystemConfig : public caf::actor_system_config {
 public:
  explicit SystemConfig(std::size_t lanes) {
    // The default, work stealing, polls while it is idle.
    set("scheduler.policy", caf::atom("sharing"));
    // Lanes have threads of their own. These only pass messages and look keys up.
    set("scheduler.max-threads", std::clamp<std::size_t>(lanes, 2, 4));
    // A busy actor gives way after so many messages, so that the timer gets its turn.
    set("scheduler.max-throughput", std::size_t{8});
  }
};

template <class Handle>
void dismiss(Handle& actor) {
  caf::anon_send_exit(std::exchange(actor, nullptr), caf::exit_reason::user_shutdown);
}

}  // namespace

struct Ensemble::OwnSystem {
  explicit OwnSystem(std::size_t lanes) : config(lanes), system(config) {}

  SystemConfig config;
  caf::actor_system system;
};

Ensemble::Ensemble(const config::Settings& settings, caf::actor_system* borrowed)
    : settings_(settings), system_(borrowed) {
  if (borrowed != nullptr) return;
  const backends::SignalsBlocked blocked;
  own_system_ = std::make_unique<OwnSystem>(settings.copy.lanes);
  system_ = &own_system_->system;
}

Ensemble::~Ensemble() {
  stop();
}

void Ensemble::start(Parts parts) {
  const backends::SignalsBlocked blocked;
  gpus_ = std::move(parts.gpus);
  memory_ = std::move(parts.memory);
  counters_ = std::move(parts.counters);
  std::unique_ptr<core::disk::Setup> disk;
  if (parts.disk) {
    disk = std::make_unique<core::disk::Setup>(std::move(parts.disk->setup));
    holdings_ = std::move(parts.disk->holdings);
    auto& queue = disk->devices.queue;
    if (!queue) queue = actors::spawn_disk_queue(*system_, std::move(parts.disk->ring));
    direct_ = config::direct_settings(settings_.backends);
    if (direct_ && !gpus_)
      disk->devices.warn(
          "GDS: this build has no CUDA support; reading through host memory instead");
  }
  auto store = std::make_unique<core::Store>(memory_->bytes(), std::move(parts.policy),
                                             settings_.memory.max_blocks);
  storage_ = actors::spawn_storage(*system_, std::move(parts.watched_memory), std::move(store),
                                   std::move(disk));
  while (lanes_.size() < settings_.copy.lanes) {
    lanes_.push_back(actors::spawn_copy_stream(*system_, placement(), parts.copier));
  }
  completion_ = actors::spawn_worker(*system_, placement(), "completion");
  timer_ = actors::spawn_timer(*system_, std::move(parts.on_timer));
  // Saves into memory that is not faulted in run at a tenth of the speed.
  const auto fault_in = [pool = memory_] { return pool->fault_in_next(); };
  pool_warmer_ = actors::spawn_chore(*system_, placement(), "pool_warmer", fault_in).address();
}

actors::Placement Ensemble::placement() const {
  return own_system_ ? actors::Placement::own_thread : actors::Placement::scheduler;
}

messages::GpuStreamActor Ensemble::gpu_stream(std::int16_t gpu, core::Direction direction) {
  const std::lock_guard lock(gpu_streams_mutex_);
  messages::GpuStreamActor& stream = gpu_streams_[{gpu, direction}];
  if (stream) return stream;
  const backends::SignalsBlocked blocked;
  if (!pool_pinner_) {
    const auto pin = [gpus = gpus_] { return gpus->pin_next(); };
    pool_pinner_ = actors::spawn_chore(*system_, placement(), "pool_pinner", pin).address();
  }
  return stream =
             actors::spawn_gpu_stream(*system_, placement(), gpus_->open_stream(gpu, direction));
}

messages::DirectQueueActor Ensemble::direct_queue(std::int16_t gpu) {
  const std::lock_guard lock(gpu_streams_mutex_);
  messages::DirectQueueActor& queue = direct_queues_[gpu];
  if (queue) return queue;
  const backends::SignalsBlocked blocked;
  std::vector<messages::DirectReaderActor> readers;
  for (auto& device : gpus_->open_direct_readers(gpu, *direct_)) {
    readers.push_back(actors::spawn_direct_reader(*system_, placement(), std::move(device)));
  }
  return queue = actors::spawn_direct_queue(*system_, *direct_, std::move(readers));
}

Result<Ensemble::OpenCache> Ensemble::open(const core::Shape& shape) {
  std::string identity = shape.identity();
  const std::lock_guard lock(caches_mutex_);
  auto found = caches_.find(identity);
  if (found == caches_.end()) {
    if (Status status = core::check_limit("caches", caches_.size() + 1, core::max_caches);
        !status) {
      return status;
    }
    const Key digest = core::digest(identity);
    found = caches_.emplace(std::move(identity), make_cache(shape, digest)).first;
    const actors::Route& route = found->second.route;
    caf::anon_send(storage_, messages::AddCache{route.cache, shape.part_bytes(), digest,
                                                *found->second.epoch, route.meta_lookup});
    holdings_.erase(digest);
  }
  return OpenCache{&found->second.route, found->second.epoch};
}

Ensemble::Cache Ensemble::make_cache(const core::Shape& shape, const Key& identity) {
  const auto id = static_cast<core::CacheId>(caches_.size());
  const std::size_t parts = shape.spec().parts.size();
  core::disk::Holdings& held = holdings_[identity];
  const std::uint64_t epoch = held.epoch.counter;
  std::erase_if(held.parts, [parts](const core::Written& each) { return each.part >= parts; });
  core::Directory directory(parts);
  directory.restore(held.parts);

  const auto meta_lookup =
      actors::spawn_meta_lookup(*system_, id, std::move(directory), epoch, storage_);
  const auto session =
      actors::spawn_session(*system_, settings_.limits.queued_operations, meta_lookup, storage_);
  return {{system_, id, meta_lookup, session, storage_, lanes_,
           std::bind_front(&Ensemble::gpu_stream, this), own_system_ != nullptr,
           settings_.disk.path.has_value(), settings_.memory.size_bytes, counters_.get(), direct_,
           std::bind_front(&Ensemble::direct_queue, this)},
          std::make_shared<std::atomic<std::uint64_t>>(epoch)};
}

void Ensemble::set_timer(core::Time when) const {
  actors::set_timer(timer_, when);
}

void Ensemble::post(std::function<void()> call) const {
  caf::anon_send(completion_, messages::Call{std::move(call)});
}

void Ensemble::stop() {
  const bool used_gpus = !gpu_streams_.empty();
  for (auto& [identity, cache] : std::exchange(caches_, {})) {
    dismiss(cache.route.session);
    dismiss(cache.route.meta_lookup);
  }
  for (auto& lane : std::exchange(lanes_, {})) dismiss(lane);
  for (auto& [which, stream] : std::exchange(gpu_streams_, {})) dismiss(stream);
  for (auto& [gpu, queue] : std::exchange(direct_queues_, {})) dismiss(queue);
  if (storage_) caf::anon_send(std::exchange(storage_, nullptr), messages::Close{disk_patience});
  dismiss(completion_);
  dismiss(timer_);
  dismiss(pool_warmer_);
  dismiss(pool_pinner_);
  if (used_gpus) {
    // Unpinning may wait for every kernel of the host's, so no caller's thread does it.
    const backends::SignalsBlocked blocked;
    actors::spawn_chore(*system_, placement(), "gpu_teardown",
                        [gpus = std::move(gpus_)] { return false; });
  }
  gpus_ = nullptr;
  memory_ = nullptr;
}

void Ensemble::join() {
  own_system_ = nullptr;
}

}  // namespace kvactor::detail
