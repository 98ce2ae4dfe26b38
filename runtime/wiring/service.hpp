#pragma once

#include <memory>

#include "actors/spawn.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::detail {

/// An actor that a front end adds to a node. In a cluster, every node's calls go to the leader's.
class Service {
 public:
  virtual ~Service() = default;

  /// Called once, while the node starts. The node ends the actor. Work that may never end needs a
  /// `KeepAlive`, so that shutdown does not wait for its thread.
  virtual messages::ServiceActor spawn(caf::actor_system& system, actors::Placement placement,
                                       std::shared_ptr<Gate> gate) = 0;
};

}  // namespace kvactor::detail
