#pragma once

#include <utility>

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

/// Sends a request that hands slots back to a neighbour, which keeps them for as long as `mapping`
/// is open. If the neighbour cannot be told, that mapping is closed, which tells it too. Any thread
/// may call this.
template <class Request>
void hand_back(const ClusterRoute& cluster, Request request, messages::Remap mapping,
               core::KeepAlive keep_alive) {
  // The handle must be destroyed before the keep-alive, which keeps its actor system running.
  struct Answered {
    core::KeepAlive keep_alive;
    messages::MembershipActor membership;
    messages::Remap remap;
    void operator()(const ReplyTo<Request>& answer) const {
      if (answer.code() != 0) tell(membership, remap);
    }
  };
  ask(cluster.member->leader, std::move(request),
      Answered{std::move(keep_alive), cluster.membership, mapping});
}

/// Runs a destructor's call of `hand_back`. If there is no memory for its message, the node's
/// mappings are closed at its next beat.
template <class Send>
void hand_back_from_destructor(const ClusterRoute& cluster, Send send) noexcept {
  bool is_sent = false;
  send_from_destructor([&] {
    send();
    is_sent = true;
  });
  if (!is_sent) cluster.member->neighbours->request_remapping();
}

}  // namespace kvactor::actors
