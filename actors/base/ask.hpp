#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include <caf/actor_cast.hpp>
#include <caf/message.hpp>
#include <caf/response_type.hpp>

#include "messages/interfaces.hpp"

namespace kvactor::actors {

using Then = std::function<void(const pb::Outcome&)>;

/// Whose thread handles a request.
enum class Runner : std::uint8_t {
  scheduler,
  /// If the receiver is idle, the sender's thread takes its turn for this one message. Waking a
  /// thread and being woken in return takes longer than looking up a thousand keys.
  sender_if_idle,
};

void ask_unchecked(const caf::strong_actor_ptr& receiver, caf::message request, Then then,
                   Runner runner);

/// Sends a request from any thread. `then` runs exactly once, on the thread that answers, which
/// spares a lookup a trip through the scheduler. It must be brief and must not throw.
template <class Receiver, class Request>
void ask(const Receiver& receiver, Request request, Then then, Runner runner = Runner::scheduler) {
  static_assert(std::is_same_v<caf::response_type_t<typename Receiver::signatures, Request>,
                               caf::detail::type_list<pb::Outcome>>);
  ask_unchecked(caf::actor_cast<caf::strong_actor_ptr>(receiver),
                caf::make_message(std::move(request)), std::move(then), runner);
}

}  // namespace kvactor::actors
