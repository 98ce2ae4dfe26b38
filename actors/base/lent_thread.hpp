#pragma once

#include <deque>

#include <caf/execution_unit.hpp>
#include <caf/resumable.hpp>

namespace kvactor::actors {

/// While it exists, the actors that this thread wakes are not handed to the scheduler. Its
/// destructor gives them their turns here, and those that they wake in turn, up to a limit. Waking
/// a thread and being woken in return takes longer than a dozen turns do.
///
/// Only the real scheduler looks for it, so a test still picks every turn itself.
class LentThread final : private caf::execution_unit {
 public:
  LentThread(caf::actor_system& system, int turns);
  LentThread(const LentThread&) = delete;
  LentThread& operator=(const LentThread&) = delete;
  ~LentThread() override;

  /// For the scheduler and the multiplexer: returns whether this thread takes the job.
  static bool takes(const caf::actor_system& system, caf::resumable* job);

 private:
  void exec_later(caf::resumable* job) override;

  LentThread* const outer_;
  int turns_left_;
  std::deque<caf::resumable*> woken_;
};

}  // namespace kvactor::actors
