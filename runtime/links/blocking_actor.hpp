#pragma once

#include <functional>

#include <caf/actor.hpp>

#include "kvactor/units.hpp"

namespace kvactor::detail {

/// A detached actor that runs jobs which block, in order. When this object is destroyed, the actor
/// finishes its queued jobs and ends.
class BlockingActor {
 public:
  using Job = std::function<void()>;

  /// It runs `when_idle` each time that it has had no job for `idle`.
  BlockingActor(caf::actor_system& system, const char* name, Duration idle = forever,
                Job when_idle = nullptr);
  BlockingActor(const BlockingActor&) = delete;
  BlockingActor& operator=(const BlockingActor&) = delete;
  ~BlockingActor();

  void post(Job job) const;

 private:
  caf::actor actor_;
};

}  // namespace kvactor::detail
