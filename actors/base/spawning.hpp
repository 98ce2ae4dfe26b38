#pragma once

#include <caf/logger.hpp>

namespace kvactor::actors {

/// Around every spawn on a caller's thread. CAF leaves a reference to the system's logger in the
/// thread that spawns, and the system's destructor would wait until that thread has ended.
class Spawning {
 public:
  Spawning() = default;
  Spawning(const Spawning&) = delete;
  Spawning& operator=(const Spawning&) = delete;
  ~Spawning() { caf::logger::set_current_actor_system(nullptr); }
};

}  // namespace kvactor::actors
