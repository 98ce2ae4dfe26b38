#pragma once

#include <utility>

#include <caf/actor_system.hpp>
#include <caf/execution_unit.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

namespace kvactor::actors {

/// A caller's thread, while it takes the turns that its own request causes.
///
/// CAF hands an idle actor that gets a message to the sender's execution unit. This one gives such
/// an actor its turn, for that message alone, and leaves whatever else there is to the scheduler.
class LentThread final : public caf::execution_unit {
 public:
  explicit LentThread(caf::actor_system& system)
      : execution_unit(&system), outer_(std::exchange(innermost(), this)) {}
  LentThread(const LentThread&) = delete;
  LentThread& operator=(const LentThread&) = delete;
  ~LentThread() override { innermost() = outer_; }

  /// Null unless the calling thread has one.
  static LentThread* current() { return innermost(); }

  void exec_later(caf::resumable* job) override {
    if (woken_ == nullptr && turns_left_ != 0) {
      woken_ = job;
      --turns_left_;
    } else {
      system().scheduler().enqueue(job);
    }
  }

  void take_turns() {
    while (caf::resumable* job = std::exchange(woken_, nullptr)) {
      if (job->resume(this, 1) == caf::resumable::resume_later) {
        system().scheduler().enqueue(job);
      } else {
        intrusive_ptr_release(job);
      }
    }
  }

 private:
  static LentThread*& innermost() {
    thread_local LentThread* of_this_thread = nullptr;
    return of_this_thread;
  }

  LentThread* outer_;
  caf::resumable* woken_ = nullptr;
  /// Enough for the request, and then for a notice and its reply, or for a peer and the broker.
  int turns_left_ = 3;
};

}  // namespace kvactor::actors
