#include "actors/base/actor.hpp"

#include <array>
#include <cstdio>
#include <exception>

#include "core/observe/log.hpp"

namespace kvactor::actors {

void report_exception(const char* where, const std::exception_ptr& thrown) noexcept {
  const auto say = [where](const char* what) {
    std::array<char, 512> line{};
    (void)std::snprintf(line.data(), line.size(), "exception in %s: %s", where, what);
    core::log(LogLevel::error, line.data());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    say(error.what());
  } catch (...) {
    say("unknown");
  }
}

ReturnPath::ReturnPath(caf::local_actor& receiver, Envelope& request)
    : receiver_(receiver.ctrl()), reply_id_(request.mid.response_id()) {
  if (request.mid.is_request()) sender_ = std::move(request.sender);
}

ReturnPath::~ReturnPath() {
  if (!is_awaited()) return;
  send_from_destructor([this] {
    send_element(caf::make_mailbox_element(
        nullptr, {}, {}, caf::make_message(caf::make_error(caf::sec::request_receiver_down))));
  });
}

void ReturnPath::send_element(caf::mailbox_element_ptr reply) {
  reply->sender = receiver_;
  reply->mid = reply_id_;
  caf::execution_unit* host = static_cast<caf::local_actor*>(receiver_->get())->context();
  std::exchange(sender_, nullptr)->enqueue(std::move(reply), host);
}

ActorBase::ActorBase(caf::actor_config& config, const char* name)
    : Detachable(config), name_(name) {
  // CAF's defaults print to stdout, and kill the sender of a message that was not expected.
  set_default_handler(caf::drop);
  set_error_handler([](caf::scheduled_actor*, caf::error&) {});
  set_down_handler([](caf::scheduled_actor*, caf::down_msg&) {});
  set_exception_handler([name](caf::scheduled_actor*, std::exception_ptr& thrown) {
    report_exception(name, thrown);
    return caf::make_error(caf::sec::runtime_error);
  });
}

ActorBase::~ActorBase() = default;

void ActorBase::launch_with(Dispatch dispatch, Placement placement) {
  dispatch_ = dispatch;
  if (placement == Placement::own_thread) setf(is_detached_flag);
  launch(context(), false, false);
}

const char* ActorBase::name() const {
  return name_;
}

core::Time ActorBase::now() const {
  return clock().now();
}

/// CAF ends an actor that has no behaviour. This one is never used: see `consume`.
caf::behavior ActorBase::make_behavior() {
  on_start();
  return {[](caf::ok_atom) {}};
}

caf::invoke_message_result ActorBase::consume(caf::mailbox_element& element) {
  auto* envelope = dynamic_cast<Envelope*>(&element);
  const EnvelopePointer remote = envelope == nullptr ? parse_remote(element.content()) : nullptr;
  if (remote) {
    remote->sender = element.sender;
    remote->mid = element.mid;
    envelope = remote.get();
  }
  current_element_ = &element;
  if (envelope != nullptr && envelope->get<messages::Tick>() != nullptr) {
    tick_on_its_way_ = false;
    if (next_tick_ <= now()) next_tick_ = core::Time::max();
  }
  if (element.mid.is_response()) {
    const auto waiting = continuations_.extract(element.mid.integer_value());
    if (waiting) waiting.mapped()->resume(envelope);
  } else if (envelope == nullptr || !dispatch_(*this, *envelope)) {
    // CAF handles its own messages, such as the order to exit, and fails a request that is unknown.
    return scheduled_actor::consume(element);
  }
  return caf::invoke_message_result::consumed;
}

std::shared_ptr<ReturnPath> ActorBase::defer(Envelope& request) {
  return std::make_shared<ReturnPath>(*this, request);
}

void ActorBase::ask_untyped(untyped::Address receiver, EnvelopePointer request,
                            ContinuationPointer then) {
  request->sender = ctrl();
  request->mid = new_request_id(caf::message_priority::normal);
  continuations_.emplace(request->mid.response_id().integer_value(), std::move(then));
  if (receiver == nullptr) {
    const ReturnPath dropped(*this, *request);
    return;
  }
  receiver->enqueue(caf::mailbox_element_ptr(request.release()), context());
}

void ActorBase::forget_requests() {
  // A continuation's destructor may ask again.
  std::exchange(continuations_, {});
}

bool ActorBase::cleanup(caf::error&& reason, caf::execution_unit* host) {
  forget_requests();
  return Detachable::cleanup(std::move(reason), host);
}

}  // namespace kvactor::actors
