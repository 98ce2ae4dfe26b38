#pragma once

#include <memory>

#include "actors/base/actor.hpp"
#include "actors/links/connection.hpp"

namespace kvactor::actors {

/// What the objects that answer a link server's requests share with it.
struct Serving {
  /// Asks another actor. `then` runs in the server's turn, and the connection is driven afterwards.
  template <class Receiver, class Request, class Then>
  void ask(const Receiver& receiver, Request request, Then then, core::SpanPointer span = nullptr) {
    server.ask(
        receiver, std::move(request),
        [this, then = std::move(then)](ReplyTo<Request>& answer) mutable {
          then(answer);
          connection.drive();
        },
        std::move(span));
  }

  /// A request's context as this node's actors need it: with the sender that the link has proven,
  /// and with the time that is left.
  [[nodiscard]] pb::Context context_for(const pb::Context& received, core::Time deadline) const {
    const pb::Address& to = received.address();
    pb::Context context = messages::addressed(received, {to.cache_high(), to.cache_low()});
    context.mutable_address()->mutable_from()->set_node(connection.stream().peer());
    context.set_remaining_ns(std::max<std::int64_t>((deadline - server.now()).count(), 1));
    return context;
  }

  /// A number that no other link of this node gives.
  std::uint64_t fresh_id() { return core::cluster::mix(link, ++last_id); }

  ActorBase& server;
  Connection& connection;
  messages::ServeLinks actors;
  std::uint64_t link = 0;
  std::uint64_t last_id = 0;
};

}  // namespace kvactor::actors
