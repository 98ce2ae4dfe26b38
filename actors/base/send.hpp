#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <utility>

#include <caf/actor_cast.hpp>

#include "actors/base/envelope.hpp"
#include "core/admission/deadlines.hpp"
#include "core/observe/span_log.hpp"
#include "messages/interfaces.hpp"

// Sending to an actor, from any thread. An actor that wants a reply in its own turn uses
// `ActorBase::ask` instead.

namespace kvactor::actors {

using messages::ReplyTo;

/// What waits for the reply to one request.
class Continuation {
 public:
  virtual ~Continuation() = default;
  /// `reply` is null if the receiver has ended, or has dropped the request.
  virtual void resume(Envelope* reply) = 0;
};

using ContinuationPointer = std::unique_ptr<Continuation>;

/// Calls a function with the reply, or with an `internal_error` in its place.
template <class Answer>
class ReplyHandler : public Continuation {
 public:
  explicit ReplyHandler(core::SpanPointer span) : span_(std::move(span)) {}

  void resume(Envelope* reply) final {
    if (Answer* answer = reply != nullptr ? reply->get<Answer>() : nullptr) return end(*answer);
    auto failure = messages::status_reply<Answer>(
        {Code::internal_error, "an actor of the runtime has stopped"});
    end(failure);
  }

 private:
  virtual void call(Answer& answer) = 0;

  void end(Answer& answer) {
    if (span_) span_->end(messages::code_in(answer));
    call(answer);
  }

  core::SpanPointer span_;
};

/// `span` may be null. It ends when the reply comes.
template <class Answer, class Then>
ContinuationPointer continue_with(Then then, core::SpanPointer span) {
  struct Handler final : ReplyHandler<Answer> {
    Handler(Then&& function, core::SpanPointer&& open)
        : ReplyHandler<Answer>(std::move(open)), callback(std::move(function)) {}
    void call(Answer& answer) override { callback(answer); }

    Then callback;
  };
  // NOLINTNEXTLINE(modernize-make-unique): it would instantiate a unique_ptr for each call site
  return ContinuationPointer(new Handler(std::move(then), std::move(span)));
}

/// Whose thread handles a request.
enum class Runner : std::uint8_t {
  scheduler,
  /// If the receiver is idle, the sender's thread takes its turn for this one message. Waking a
  /// thread and being woken in return takes longer than looking up a thousand keys.
  sender_if_idle,
};

/// What the functions below do once they have checked the types.
namespace untyped {

using Address = caf::actor_control_block*;

void tell(Address receiver, EnvelopePointer message);
void tell_at(core::Time when, Address receiver, EnvelopePointer message);
void tell_to_exit(Address receiver);
void ask(Address receiver, EnvelopePointer request, ContinuationPointer then, Runner runner);

}  // namespace untyped

/// Sends a notice, or a request whose reply is of no interest. A null receiver gets nothing.
template <class Message, messages::Accepts<Message> Receiver>
void tell(const Receiver& receiver, Message message) {
  untyped::tell(caf::actor_cast<untyped::Address>(receiver), wrap(std::move(message)));
}

/// Logs an exception without allocating, since it may be for want of memory.
void report_exception(const char* where, const std::exception_ptr& thrown) noexcept;

/// Runs a destructor's sending. A destructor must not throw, so without memory the message is lost.
template <class Send>
void send_from_destructor(Send send) noexcept {
  try {
    send();
  } catch (const std::bad_alloc&) {
    report_exception("a destructor", std::current_exception());
  }
}

/// The clock holds the message, and so the receiver, until then. It cannot be taken back.
template <class Message, messages::Accepts<Message> Receiver>
void tell_at(core::Time when, const Receiver& receiver, Message message) {
  untyped::tell_at(when, caf::actor_cast<untyped::Address>(receiver), wrap(std::move(message)));
}

/// The actor ends once it has handled the messages that were sent to it before.
template <class Receiver>
void tell_to_exit(const Receiver& receiver) {
  untyped::tell_to_exit(caf::actor_cast<untyped::Address>(receiver));
}

/// Sends a request to an actor of this node. `then` runs exactly once, on the thread that replies,
/// which spares a lookup a trip through the scheduler. It must be brief and must not throw.
template <class Request, messages::RepliesTo<Request> Receiver, class Then>
void ask(const Receiver& receiver, Request request, Then then, core::SpanPointer span = nullptr,
         Runner runner = Runner::scheduler) {
  untyped::ask(caf::actor_cast<untyped::Address>(receiver), wrap(std::move(request)),
               continue_with<ReplyTo<Request>>(std::move(then), std::move(span)), runner);
}

}  // namespace kvactor::actors
