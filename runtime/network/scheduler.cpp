#include "runtime/network/scheduler.hpp"

#include <mutex>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/network/multiplexer.hpp>
#include <caf/policy/work_sharing.hpp>
#include <caf/scheduler/coordinator.hpp>

// A request goes from actor to actor, and waking a thread takes longer than most turns do. So the
// thread that ends one turn takes the next, and only a second actor that it wakes gets another.

namespace kvactor::detail {
namespace {

/// Enough for a request's way through a node. Then the links are polled again.
constexpr int turns_per_arrival = 16;

thread_local struct {
  /// Set in a scheduler's thread, until it has left a job there for itself.
  const void* returns_to = nullptr;
  /// For the thread of a multiplexer, which has no turns to offer while one is waiting there.
  caf::io::network::multiplexer* multiplexer = nullptr;
  int offered_turns = 0;
} this_thread;

class Relay : public caf::policy::work_sharing {
 public:
  template <class Coordinator>
  void central_enqueue(Coordinator* scheduler, caf::resumable* job) {
    auto& shared = scheduler->data();
    {
      const std::lock_guard lock(shared.lock);
      shared.queue.push_back(job);
    }
    if (this_thread.returns_to == scheduler) {
      this_thread.returns_to = nullptr;
    } else {
      shared.cv.notify_one();
    }
  }

  template <class Worker>
  void internal_enqueue(Worker* worker, caf::resumable* job) {
    central_enqueue(worker->parent(), job);
  }

  template <class Worker>
  void resume_job_later(Worker* worker, caf::resumable* job) {
    central_enqueue(worker->parent(), job);
  }

  template <class Worker>
  void before_resume(Worker* worker, caf::resumable* /*job*/) {
    this_thread.returns_to = worker->parent();
  }
};

class Scheduler final : public caf::scheduler::coordinator<Relay> {
 public:
  using coordinator::coordinator;

 private:
  void enqueue(caf::resumable* job) override {
    if (this_thread.offered_turns == 0 || &this_thread.multiplexer->system() != &system()) {
      return coordinator::enqueue(job);
    }
    this_thread.multiplexer->post(
        [this, turn = caf::intrusive_ptr(job, false),
         left = std::exchange(this_thread.offered_turns, 0) - 1]() mutable {
          this_thread.offered_turns = left;
          if (turn->resume(this_thread.multiplexer, 1) == caf::resumable::resume_later) {
            enqueue(turn.release());
          }
        });
  }
};

}  // namespace

void load_scheduler(caf::actor_system_config& config) {
  config.module_factories.emplace_back([](caf::actor_system& system) {
    return new Scheduler(system);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
}

void offer_turns(caf::io::network::multiplexer& multiplexer) {
  this_thread.multiplexer = &multiplexer;
  this_thread.offered_turns = turns_per_arrival;
}

}  // namespace kvactor::detail
