#pragma once

#include <memory>
#include <vector>

#include "actors/spawn.hpp"
#include "actors/transfer/providers.hpp"
#include "messages/direct.hpp"

// The GDS source, and how its actors are started. Each is defined in the file of its name.

namespace kvactor::actors {

struct Gds {
  core::DirectSettings settings;
  /// Gives a GPU's queue, and starts it and its readers on first use.
  std::function<messages::DirectQueueActor(std::int16_t gpu)> queue_of;
};

/// A source for loads whose buffers are all on one GPU: from the disk, without the pool.
MakeProvider gds_source(Gds gds);

messages::DirectReaderActor spawn_direct_reader(caf::actor_system& system, Placement placement,
                                                std::unique_ptr<core::DirectReader> reader);

/// It takes the readers with it when it ends.
messages::DirectQueueActor spawn_direct_queue(caf::actor_system& system,
                                              const core::DirectSettings& settings,
                                              std::vector<messages::DirectReaderActor> readers);

}  // namespace kvactor::actors
