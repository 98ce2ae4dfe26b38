#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "actors/spawn.hpp"
#include "core/store/range.hpp"
#include "messages/store.hpp"

namespace kvactor::actors {

/// A node's way to its store. The actor is null on a node without one.
struct StoreRoute {
  messages::StoreActor actor;
  core::store::ReadLimits limits{};
  std::string url{};

  explicit operator bool() const { return static_cast<bool>(actor); }
};

struct StoreSetup {
  std::shared_ptr<core::store::Bucket> bucket;
  std::string url;
  /// `store.size`, and whether that was given or is the default.
  std::uint64_t size_bytes = 0;
  bool is_size_given = false;
  /// Every call to the bucket holds this, so shutdown waits for one that hangs only for a time.
  std::shared_ptr<core::PoolMemory> memory;
  std::optional<std::uint64_t> max_blocks;
  messages::StorageActor storage;
  std::shared_ptr<core::Counters> counters;
  Placement placement = Placement::own_thread;
  /// A number that the node has not used before, and one that no node has.
  std::function<std::uint64_t()> fresh_id;
  std::function<std::uint64_t()> random_id;
  core::WallClock wall_clock;
  std::function<void(const std::string&)> warn;
};

StoreRoute spawn_store(caf::actor_system& system, StoreSetup setup);

}  // namespace kvactor::actors
