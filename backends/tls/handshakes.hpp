#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "backends/tls/greeting.hpp"
#include "backends/tls/tls_stream.hpp"
#include "backends/transport/endpoint.hpp"
#include "backends/transport/listener.hpp"
#include "core/cluster/node.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::net {

/// A connection whose ends have accepted each other.
struct Link {
  std::shared_ptr<TlsStream> stream;
  /// The other end's.
  core::cluster::NodeId node = 0;
  Traits traits{};
};

/// "cannot reach ADDRESS: CAUSE", with the cause's code.
Status cannot_reach(const std::string& address, const Status& cause);

/// Turns outgoing and accepted connections into links. Only the poll loop's thread calls it.
///
/// A handshake takes CPU time at both ends. If busy nodes gave each one up at its deadline and
/// began another, none would ever end. So a handshake gets overtime if the other end has taken part
/// in it, or if the last one with that address has run out of time.
class Handshakes final : public ConnectionHandler {
 public:
  /// The limit on accepted connections that are still in their handshake. When one more arrives,
  /// the oldest is closed.
  static constexpr std::size_t max_pending = 128;
  /// The overtime, in multiples of the timeout.
  static constexpr int overtime_timeouts = 4;

  /// If `traits` carry both control and blocks, it accepts links for either, and dials for control.
  Handshakes(PollLoop& poll_loop, TlsContext context, core::cluster::NodeId node, Traits traits,
             Duration timeout, std::function<void(Link)> accepted);

  /// Sets the credential for the handshakes that start from now on.
  void use(TlsContext context) { context_ = std::move(context); }

  /// Makes a link to the first of the endpoints that accepts a connection by the deadline.
  void dial(std::vector<Endpoint> endpoints, Clock::time_point deadline,
            std::function<void(Result<Link>)> then);
  /// Takes away the overtime of an endpoint that was not slow, but the wrong way to a node.
  void forget_slowness(const Endpoint& endpoint) { slow_->erase(endpoint.address()); }

  void serve(Descriptor connection) override;
  bool make_room() override;

 private:
  void forget_ended();

  PollLoop& poll_loop_;
  TlsContext context_;
  core::cluster::NodeId node_;
  Traits traits_;
  Duration timeout_;
  std::function<void(Link)> accepted_;
  std::deque<std::weak_ptr<SocketTask>> pending_;
  /// The addresses whose last handshake has passed its deadline.
  std::shared_ptr<std::set<std::string>> slow_ = std::make_shared<std::set<std::string>>();
};

}  // namespace kvactor::backends::net
