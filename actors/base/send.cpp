#include "actors/base/send.hpp"

#include <caf/actor_clock.hpp>
#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>
#include <caf/monitorable_actor.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/send.hpp>

namespace kvactor::actors {
namespace {

/// The sender of one request. It has no mailbox and is never scheduled.
class Asker final : public caf::monitorable_actor {
 public:
  Asker(caf::actor_config& config, ContinuationPointer then)
      : monitorable_actor(config), then_(std::move(then)) {}
  Asker(const Asker&) = delete;
  Asker& operator=(const Asker&) = delete;
  ~Asker() override {
    if (then_) then_->resume(nullptr);
  }

  using monitorable_actor::enqueue;
  void enqueue(caf::mailbox_element_ptr answer, caf::execution_unit* /*host*/) override {
    auto* reply = dynamic_cast<Envelope*>(answer.get());
    if (then_ && reply != nullptr) std::exchange(then_, nullptr)->resume(reply);
  }

 private:
  ContinuationPointer then_;
};

/// CAF hands an idle actor that gets a message to the sender's execution unit. This one gives such
/// an actor its turn, for that message alone, and leaves whatever else there is to the scheduler.
class LentThread final : public caf::execution_unit {
 public:
  using execution_unit::execution_unit;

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
  caf::resumable* woken_ = nullptr;
  /// Enough for the request, a notice that it causes, and the reply to that.
  int turns_left_ = 3;
};

}  // namespace

void untyped::tell(Address receiver, EnvelopePointer message) {
  if (receiver != nullptr) receiver->enqueue(caf::mailbox_element_ptr(message.release()), nullptr);
}

void untyped::tell_at(core::Time when, Address receiver, EnvelopePointer message) {
  if (receiver == nullptr) return;
  receiver->home_system->clock().schedule_message(when, receiver,
                                                  caf::mailbox_element_ptr(message.release()));
}

void untyped::tell_to_exit(Address receiver) {
  caf::anon_send_exit(caf::strong_actor_ptr(receiver), caf::exit_reason::user_shutdown);
}

void untyped::ask(Address receiver, EnvelopePointer request, ContinuationPointer then,
                  Runner runner) {
  caf::actor_system& system = *receiver->home_system;
  caf::actor_config config;
  request->sender = caf::make_actor<Asker, caf::strong_actor_ptr>(
      system.next_actor_id(), system.node(), &system, config, std::move(then));
  request->mid = ++caf::make_message_id();
  LentThread here(&system);
  receiver->enqueue(caf::mailbox_element_ptr(request.release()),
                    runner == Runner::sender_if_idle ? &here : nullptr);
  here.take_turns();
}

}  // namespace kvactor::actors
