#pragma once

#include <functional>
#include <utility>

#include <caf/actor_cast.hpp>
#include <caf/message.hpp>
#include <caf/response_type.hpp>

#include "messages/interfaces.hpp"

namespace kvactor::actors {

using Then = std::function<void(const pb::Outcome&)>;

void ask_unchecked(const caf::strong_actor_ptr& receiver, caf::message request, Then then);

/// Sends a request from any thread. `then` runs exactly once, on the thread that answers, which
/// spares a lookup a trip through the scheduler. It must be brief and must not throw.
template <class Receiver, class Request>
void ask(const Receiver& receiver, Request request, Then then) {
  static_assert(std::is_same_v<caf::response_type_t<typename Receiver::signatures, Request>,
                               caf::detail::type_list<pb::Outcome>>);
  ask_unchecked(caf::actor_cast<caf::strong_actor_ptr>(receiver),
                caf::make_message(std::move(request)), std::move(then));
}

}  // namespace kvactor::actors
