#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include "actors/base/detachable.hpp"
#include "actors/base/unanswered.hpp"
#include "actors/spawn.hpp"
#include "core/admission/deadlines.hpp"
#include "core/observe/span_log.hpp"
#include "messages/interfaces.hpp"
#include "messages/wire.hpp"

namespace kvactor::actors {

/// An answer that is owed. CAF tells nobody when a promise is dropped; this one sends an error.
template <class Answer = pb::Outcome>
class Reply {
 public:
  using Promise = caf::typed_response_promise<Answer>;

  explicit Reply(Promise promise) : owed_(std::make_shared<Owed>(std::move(promise))) {}

  void operator()(Answer answer) const {
    if (owed_->span) owed_->span->end(messages::code_in(answer));
    owed_->promise.deliver(std::move(answer));
  }

  /// The span lasts until the answer.
  void trace(core::SpanPointer span) const { owed_->span = std::move(span); }

  /// What a handler returns when it answers through a reply.
  [[nodiscard]] static Promise later() { return {}; }

 private:
  struct Owed {
    explicit Owed(Promise owed) : promise(std::move(owed)) {}
    Owed(const Owed&) = delete;
    Owed& operator=(const Owed&) = delete;
    ~Owed() {
      if (promise.pending()) promise.deliver(caf::make_error(caf::sec::request_receiver_down));
    }

    Promise promise;
    core::SpanPointer span;
  };

  std::shared_ptr<Owed> owed_;
};

/// The base of every actor, and with `ask.hpp` all that knows how this version of CAF works.
template <class Handle>
class Actor : public Detachable<typename Handle::base> {
 protected:
  Actor(caf::actor_config& config, const char* name)
      : Detachable<typename Handle::base>(config), name_(name) {
    // CAF's defaults print to stdout, and kill the sender of a message that was not expected.
    this->set_default_handler(caf::drop);
    this->set_error_handler([](caf::scheduled_actor*, caf::error&) {});
    this->set_down_handler([](caf::scheduled_actor*, caf::down_msg&) {});
    this->set_exception_handler([name](caf::scheduled_actor*, std::exception_ptr& thrown) {
      report_exception(name, thrown);
      return caf::make_error(caf::sec::runtime_error);
    });
  }

  [[nodiscard]] const char* name() const override { return name_; }
  [[nodiscard]] core::Time now() { return this->clock().now(); }
  [[nodiscard]] Handle handle() { return caf::actor_cast<Handle>(this); }

  /// Takes over the answer to the request that is being handled.
  template <class Answer = pb::Outcome>
  Reply<Answer> reply() {
    return Reply<Answer>(this->template make_response_promise<typename Reply<Answer>::Promise>());
  }

  /// Requests have no timeout of their own, since CAF would keep it long after the answer. Every
  /// one is answered, if need be with `internal_error`, and deadlines are the operations'.
  template <class Answer = pb::Outcome, class Receiver, class Request>
  void ask(const Receiver& receiver, Request request,
           std::type_identity_t<std::function<void(Answer&)>> then) {
    auto shared = std::make_shared<decltype(then)>(std::move(then));
    this->request(receiver, caf::infinite, std::move(request))
        .then([shared](Answer& answer) { (*shared)(answer); },
              [shared](caf::error&) {
                auto answer = unanswered<Answer>();
                (*shared)(answer);
              });
  }

  /// Comes back after the messages that are already waiting. Asking twice gives one tick.
  void tick_soon() {
    if (!std::exchange(tick_on_its_way_, true)) caf::anon_send(handle(), messages::Tick{});
  }
  /// The handler of such a tick calls this first.
  void ticked() { tick_on_its_way_ = false; }

  /// Has a tick come when the earliest of these deadlines is due.
  void arm(core::Deadlines& deadlines) {
    if (const auto when = deadlines.rearm(now())) {
      this->scheduled_anon_send(handle(), *when, messages::Tick{});
    }
  }
  /// Drops the handlers of every request that has not been answered.
  void forget_requests() { this->multiplexed_responses_.clear(); }

 private:
  const char* name_;
  bool tick_on_its_way_ = false;
};

/// Sends what `make` returns. A destructor must not throw, so without memory the notice is lost.
template <class Receiver, class Make>
void tell_on_destruction(const Receiver& receiver, Make make) noexcept {
  try {
    caf::anon_send(receiver, make());
  } catch (const std::bad_alloc&) {
    report_exception("a destructor", std::current_exception());
  }
}

template <class Class, class... Args>
auto spawn(caf::actor_system& system, Placement placement, Args&&... args) {
  return placement == Placement::own_thread
             ? system.spawn<Class, caf::detached>(std::forward<Args>(args)...)
             : system.spawn<Class>(std::forward<Args>(args)...);
}

}  // namespace kvactor::actors
