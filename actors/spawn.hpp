#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/devices/host.hpp"
#include "core/observe/counters.hpp"
#include "messages/interfaces.hpp"
#include "messages/store.hpp"

// How each long-lived actor is started. Each is defined in the file of its name.

namespace kvactor::core {
class Directory;
class Pool;
class UseLog;
namespace disk {
class Queue;
class Ring;
struct Setup;
}  // namespace disk
}  // namespace kvactor::core

namespace kvactor::actors {

/// Actors that block or compute for long get a thread of their own, so that the scheduler's are
/// always free for lookups and deadlines. A deterministic test has only one thread for all.
enum class Placement : std::uint8_t { own_thread, scheduler };

struct LookupSetup {
  core::CacheId cache = 0;
  std::shared_ptr<core::Directory> directory;
  /// The epoch that an operation called now belongs to. The actor raises it.
  std::shared_ptr<std::atomic<std::uint64_t>> epoch;
  messages::StorageActor storage;
  std::shared_ptr<core::UseLog> uses;
  /// Null on a node without a store.
  messages::StoreActor store{};
};

messages::MetaLookupActor spawn_meta_lookup(caf::actor_system& system, LookupSetup setup,
                                            core::disk::Mark mark,
                                            core::store::Position store_position);

struct Member;

struct SessionSetup {
  std::size_t max_sessions = 0;
  messages::MetaLookupActor meta_lookup;
  messages::StorageActor storage;
  /// Null outside a cluster.
  std::shared_ptr<const Member> member;
  Key identity;
};

messages::SessionActor spawn_session(caf::actor_system& system, SessionSetup setup);

/// `pool` is built on `memory`. `disk` may be null.
messages::StorageActor spawn_storage(caf::actor_system& system,
                                     std::shared_ptr<core::PoolMemory> memory,
                                     std::unique_ptr<core::Pool> pool,
                                     std::unique_ptr<core::disk::Setup> disk,
                                     std::shared_ptr<core::UseLog> uses,
                                     std::shared_ptr<core::Counters> counters,
                                     core::WallClock wall_clock);

messages::CopyStreamActor spawn_copy_stream(caf::actor_system& system, Placement placement,
                                            std::shared_ptr<core::Copier> copier);

messages::WorkerActor spawn_worker(caf::actor_system& system, Placement placement,
                                   const char* name);

/// The disk's actors, which end with the queue. Without a ring, several make blocking calls.
std::shared_ptr<core::disk::Queue> spawn_disk_queue(caf::actor_system& system,
                                                    std::shared_ptr<core::disk::Ring> ring);

messages::GpuStreamActor spawn_gpu_stream(caf::actor_system& system, Placement placement,
                                          std::unique_ptr<core::GpuStream> stream);

messages::TickingActor spawn_pool_pinner(caf::actor_system& system, Placement placement,
                                         std::shared_ptr<core::Gpus> gpus);

/// Calls `step` until that returns false, and ends.
messages::TickingActor spawn_chore(caf::actor_system& system, Placement placement, const char* name,
                                   std::function<bool()> step);

/// Calls `on_tick` for each tick that it is sent.
messages::TickingActor spawn_timer(caf::actor_system& system, std::function<void()> on_tick);

}  // namespace kvactor::actors
