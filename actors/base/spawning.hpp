#pragma once

#include <caf/logger.hpp>

namespace kvactor::actors {

/// Guards code that calls CAF's own `spawn` on a caller's thread, as the network's start does. That
/// leaves a reference to the system's logger in the thread, and the system's destructor would wait
/// until the thread has ended. `actors::spawn` leaves none.
class Spawning {
 public:
  Spawning() = default;
  Spawning(const Spawning&) = delete;
  Spawning& operator=(const Spawning&) = delete;
  ~Spawning() { caf::logger::set_current_actor_system(nullptr); }
};

}  // namespace kvactor::actors
