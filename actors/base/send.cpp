#include "actors/base/send.hpp"

#include <optional>

#include <caf/actor_clock.hpp>
#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>
#include <caf/monitorable_actor.hpp>
#include <caf/send.hpp>

#include "actors/base/lent_thread.hpp"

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
  // This is enough for the request, a notice and its reply, or for a peer and the broker.
  std::optional<LentThread> here;
  if (runner == Runner::sender_if_idle) here.emplace(system, 4);
  receiver->enqueue(caf::mailbox_element_ptr(request.release()), nullptr);
}

}  // namespace kvactor::actors
