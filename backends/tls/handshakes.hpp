#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/tls/tls_stream.hpp"
#include "backends/transport/endpoint.hpp"
#include "backends/transport/listener.hpp"
#include "core/cluster/node.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::net {

/// A connection whose ends have accepted each other.
struct Link {
  std::shared_ptr<TlsStream> stream;
  core::cluster::NodeId node = 0;
};

/// "cannot reach ADDRESS: CAUSE", with the cause's code.
Status cannot_reach(const std::string& address, const Status& cause);

/// Turns sockets into links, in both directions. Only the switchboard's thread calls it.
class Handshakes final : public Service {
 public:
  /// Accepted connections that have not proved themselves. One more pushes the oldest out.
  static constexpr std::size_t max_pending = 128;

  Handshakes(PollLoop& poll_loop, TlsContext context, core::cluster::NodeId node, Duration patience,
             std::function<void(Link)> accepted);

  /// For the handshakes that start from now on.
  void use(TlsContext context) { context_ = std::move(context); }

  /// Greets the first of the endpoints that takes a connection.
  void dial(std::vector<Endpoint> endpoints, Clock::time_point deadline,
            std::function<void(Result<Link>)> then);

  void serve(Descriptor connection) override;
  bool make_room() override;

 private:
  void forget_ended();

  PollLoop& poll_loop_;
  TlsContext context_;
  core::cluster::NodeId node_;
  Duration patience_;
  std::function<void(Link)> accepted_;
  std::deque<std::weak_ptr<SocketTask>> pending_;
};

}  // namespace kvactor::backends::net
