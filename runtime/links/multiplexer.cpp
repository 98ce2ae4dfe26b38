#include "runtime/links/multiplexer.hpp"

#include <thread>
#include <utility>

#include "actors/base/lent_thread.hpp"

namespace kvactor::detail {

class Multiplexer::LockedJob final : public runnable {
 public:
  LockedJob(Multiplexer& owner, caf::intrusive_ptr<caf::resumable> job)
      : owner_(owner), job_(std::move(job)) {}

  resume_result resume(caf::execution_unit* unit, std::size_t most_messages) override {
    if (unit == &owner_) {
      const auto lock = owner_.lock_links();
      return job_->resume(unit, most_messages);
    }
    // Another thread handles only the message that it sent. A later one might close a link, which
    // changes the set of polled sockets.
    if (const std::unique_lock lock(owner_.links_mutex_, std::try_to_lock);
        lock && job_->resume(&owner_, 1) != resume_later) {
      return done;
    }
    ref();
    owner_.default_multiplexer::exec_later(this);
    return done;
  }

 private:
  Multiplexer& owner_;
  caf::intrusive_ptr<caf::resumable> job_;
};

void Multiplexer::exec_later(caf::resumable* job) {
  const bool is_broker = job->subtype() == caf::resumable::io_actor;
  // CAF passes any other actor on to the scheduler.
  if (!is_broker && job->subtype() != caf::resumable::function_object) {
    return default_multiplexer::exec_later(job);
  }
  caf::resumable* const locked =
      caf::make_counted<LockedJob>(*this, caf::intrusive_ptr(job, false)).release();
  const bool may_run_here = is_broker && std::this_thread::get_id() != thread_id();
  if (may_run_here && actors::LentThread::takes(system(), locked)) return;
  default_multiplexer::exec_later(locked);
}

}  // namespace kvactor::detail
