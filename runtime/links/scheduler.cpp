#include "runtime/links/scheduler.hpp"

#include <mutex>
#include <system_error>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/network/multiplexer.hpp>
#include <caf/policy/work_sharing.hpp>
#include <caf/scheduler/coordinator.hpp>

#include "actors/base/detachable.hpp"
#include "actors/base/lent_thread.hpp"
#include "runtime/links/clock.hpp"

// A request goes from actor to actor, and waking a thread takes longer than most turns do. So the
// thread that ends one turn takes the next, and only a second actor that it wakes gets another.

namespace kvactor::detail {
namespace {

/// Enough for a request's way through a node. Then the links are polled again.
constexpr int turns_per_arrival = 16;

thread_local struct {
  /// The scheduler whose queue this worker returns to after its turn. The first job that the turn
  /// enqueues clears it and wakes nobody, since this worker will take that job.
  const void* returns_to = nullptr;
  /// These two are for a multiplexer's thread. The count is 0 while a turn is queued on that
  /// thread.
  caf::io::network::multiplexer* multiplexer = nullptr;
  int offered_turns = 0;
} this_thread;

class SharedQueue : public caf::policy::work_sharing {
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

/// Ends the worker that takes it.
class LastJob final : public caf::resumable {
 public:
  resume_result resume(caf::execution_unit* /*worker*/, std::size_t /*turns*/) override {
    return shutdown_execution_unit;
  }
  void intrusive_ptr_add_ref_impl() override {}
  void intrusive_ptr_release_impl() override {}
};

class Scheduler final : public caf::scheduler::coordinator<SharedQueue> {
 public:
  using coordinator::coordinator;

  /// Set if a module of the system was refused a thread.
  std::error_code thread_error;

 private:
  /// CAF starts the workers, then the clock, and then the printer, which is a detached actor.
  void start() override {
    try {
      coordinator::start();
    } catch (const std::system_error& error) {
      thread_error = error.code();
      const bool has_clock = system().detached_actors() != 0;
      if (has_clock) system().dec_detached_threads();
      lacks_clock_ = !has_clock;
    }
  }

  /// CAF's `stop` waits for every worker and for the clock, whether they have started or not.
  void stop() override {
    if (!lacks_clock_) return coordinator::stop();
    const auto has_started = [this](std::size_t id) {
      return id < num_workers() && worker_by_id(id)->get_thread().joinable();
    };
    LastJob last;
    for (std::size_t id = 0; has_started(id); ++id) coordinator::enqueue(&last);
    for (std::size_t id = 0; has_started(id); ++id) worker_by_id(id)->get_thread().join();
    SharedQueue().foreach_central_resumable(this, &cleanup_and_release);
  }

  void enqueue(caf::resumable* job) override {
    if (actors::LentThread::takes(system(), job)) return;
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

  ThriftyClock& clock() noexcept override { return thrifty_clock_; }

  ThriftyClock thrifty_clock_{coordinator::clock()};
  bool lacks_clock_ = false;
};

}  // namespace

void load_scheduler(caf::actor_system_config& config) {
  config.module_factories.emplace_back([](caf::actor_system& system) {
    return new Scheduler(system);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
}

void start_module(caf::actor_system& system, const std::function<void()>& start) {
  // A simulated system has another scheduler, and starts no thread.
  auto* scheduler = dynamic_cast<Scheduler*>(&system.scheduler());
  if (scheduler == nullptr) return start();
  try {
    if (!scheduler->thread_error) start();
  } catch (const std::system_error& error) {
    scheduler->thread_error = error.code();
  }
}

void throw_unless_started(caf::actor_system& system) {
  const std::error_code thread_error = dynamic_cast<Scheduler&>(system.scheduler()).thread_error;
  if (thread_error) throw actors::no_thread(thread_error);
}

void offer_turns(caf::io::network::multiplexer& multiplexer) {
  this_thread.multiplexer = &multiplexer;
  this_thread.offered_turns = turns_per_arrival;
}

}  // namespace kvactor::detail
