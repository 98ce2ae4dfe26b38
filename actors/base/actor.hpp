#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/make_actor.hpp>

#include "actors/base/detachable.hpp"
#include "actors/base/reply.hpp"
#include "actors/spawn.hpp"

// An actor is a class that derives from `Actor<Interface>`, and has a public `on` for each message
// of that interface. `spawn` does not compile if one is missing, or has the wrong reply.
//
//     void on(const Notice& notice);
//     Answer on(const Request& request);                       // It replies at once,
//     void on(Request& request, const Reply<Answer>& reply);   // or whenever it calls `reply`.
//
// A handler may move from its message.

namespace kvactor::actors {

/// What all actors have in common. An object that an actor owns can ask through a reference to it.
class ActorBase : public Detachable {
 public:
  /// Calls the handler for a message. Returns false if the actor's interface lacks its type.
  using Dispatch = bool (*)(ActorBase&, Envelope&);

  ~ActorBase() override;

  /// `then` gets the reply in this actor's turn, unless the actor has ended by then. If the
  /// receiver has ended or drops the request, it gets an `internal_error` in its place. `span` ends
  /// with the reply.
  ///
  /// Requests have no timeout, since CAF would keep one long after the reply. Deadlines belong to
  /// operations.
  template <class Request, messages::RepliesTo<Request> Receiver, class Then>
  void ask(const Receiver& receiver, Request request, Then then, core::SpanPointer span = nullptr) {
    ask_untyped(caf::actor_cast<untyped::Address>(receiver), wrap(std::move(request)),
                continue_with<ReplyTo<Request>>(std::move(then), std::move(span)));
  }

  [[nodiscard]] core::Time now() const;

  // For `spawn`.
  void launch_with(Dispatch dispatch, Placement placement);
  std::shared_ptr<ReturnPath> defer(Envelope& request);

 protected:
  ActorBase(caf::actor_config& config, const char* name);

  /// Runs in the actor's first turn, before any handler. CAF's `on_exit` runs in its last.
  virtual void on_start() {}

  void ask_untyped(untyped::Address receiver, EnvelopePointer request, ContinuationPointer then);
  /// Drops the continuations of all requests that have had no reply.
  void forget_requests();

  /// What `tick_soon` and `tick_by` have set. Each tick brings both up to date before its handler.
  bool tick_on_its_way_ = false;
  core::Time next_tick_ = core::Time::max();

 private:
  [[nodiscard]] const char* name() const final;
  caf::behavior make_behavior() final;
  caf::invoke_message_result consume(caf::mailbox_element& element) final;
  bool cleanup(caf::error&& reason, caf::execution_unit* host) final;

  const char* name_;
  Dispatch dispatch_ = nullptr;
  /// By the id that the reply will have.
  std::map<std::uint64_t, ContinuationPointer> continuations_;
};

template <class Interface>
class Actor : public ActorBase {
 public:
  using Handle = Interface;

  [[nodiscard]] Handle handle() { return caf::actor_cast<Handle>(ctrl()); }

  /// Sends this actor a tick, behind the messages that are waiting. Two calls give one tick.
  void tick_soon() {
    if (!std::exchange(tick_on_its_way_, true)) tell(handle(), messages::Tick{});
  }
  void tick_at(core::Time when) { tell_at(when, handle(), messages::Tick{}); }
  /// Like `tick_at`, but does nothing while an earlier call's tick is due by then.
  void tick_by(core::Time when) {
    if (when < next_tick_) tick_at(next_tick_ = when);
  }
  /// Sets a tick for the earliest of these deadlines, unless one is set already.
  void arm(core::Deadlines& deadlines) {
    if (const auto when = deadlines.rearm(now())) tick_at(*when);
  }

 protected:
  using ActorBase::ActorBase;
};

/// Calls the handler for one entry of an interface, if the envelope has that entry's message.
template <class Class, class Message, class Answer>
bool try_handler(Class& actor, Envelope& envelope,
                 caf::typed_mpi<caf::detail::type_list<Message>, caf::output_tuple<Answer>>*) {
  auto* message = envelope.get<Message>();
  if (message == nullptr) return false;
  if constexpr (std::is_void_v<Answer>) {
    static_assert(std::is_void_v<decltype(actor.on(*message))>, "a notice has no reply");
    actor.on(*message);
  } else if constexpr (requires(Reply<Answer> reply) { actor.on(*message, std::move(reply)); }) {
    actor.on(*message, Reply<Answer>(actor.defer(envelope)));
  } else {
    static_assert(std::same_as<decltype(actor.on(*message)), Answer>, "the wrong type of reply");
    ReturnPath(actor, envelope).send(actor.on(*message));
  }
  return true;
}

template <class Class, class... Entries>
constexpr ActorBase::Dispatch dispatch_for(caf::typed_actor<Entries...>*) {
  return [](ActorBase& actor, Envelope& envelope) {
    return (try_handler(static_cast<Class&>(actor), envelope, static_cast<Entries*>(nullptr)) ||
            ...);
  };
}

/// The constructor of `Class` takes a `caf::actor_config&`, and then `args`.
template <class Class, class... Args>
typename Class::Handle spawn(caf::actor_system& system, Placement placement, Args&&... args) {
  using Handle = typename Class::Handle;
  caf::actor_config config(system.dummy_execution_unit());
  auto actor = caf::make_actor<Class, caf::strong_actor_ptr>(
      system.next_actor_id(), system.node(), &system, config, std::forward<Args>(args)...);
  static_cast<Class*>(actor->get())
      ->launch_with(dispatch_for<Class>(static_cast<Handle*>(nullptr)), placement);
  return caf::actor_cast<Handle>(std::move(actor));
}

}  // namespace kvactor::actors
