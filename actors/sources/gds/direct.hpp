#pragma once

#include <memory>
#include <vector>

#include "actors/spawn.hpp"
#include "messages/direct.hpp"

// How the actors of the GDS backends are started. Each is defined in the file of its name.

namespace kvactor::actors {

messages::DirectReaderActor spawn_direct_reader(caf::actor_system& system, Placement placement,
                                                std::unique_ptr<core::DirectReader> reader);

/// It takes the readers with it when it ends.
messages::DirectQueueActor spawn_direct_queue(caf::actor_system& system,
                                              const core::DirectSettings& settings,
                                              std::vector<messages::DirectReaderActor> readers);

}  // namespace kvactor::actors
