#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/tls/greeting.hpp"
#include "backends/transport/endpoint.hpp"
#include "backends/transport/listener.hpp"

namespace kvactor::backends::net {

/// Decides where this node listens for streams, and where it finds other nodes, from the addresses
/// that its control link has shown to work. Any thread may call it, and no call blocks.
///
/// A node's address is a list of numeric HOST:PORT with commas between them, to be tried in turn. A
/// wildcard stands for the leader's host, which each node knows under the address that it has
/// dialled. With port 0 it stands for the leader's own port, which is the only one that a forwarded
/// address, such as a Kubernetes service, leads to.
class StreamPorts {
 public:
  /// `listen` is `cluster.listen`. A node without an `acceptor` does not listen.
  StreamPorts(std::optional<Endpoint> listen, std::optional<Acceptor> acceptor)
      : listen_(std::move(listen)), acceptor_(std::move(acceptor)) {}

  /// This node leads, at the fixed address that `listen` covers.
  Status lead_at_fixed_address();
  /// This node leads, and etcd gives this numeric address to the others.
  Status lead_at(const std::string& advertised);
  /// This node has a control link from `own` to `leader`, which has these traits.
  Status follow(const Endpoint& own, const Endpoint& leader, const Traits& traits);

  /// Empty if this node does not listen.
  [[nodiscard]] std::string address() const;
  /// Gives at least one endpoint for another node's address.
  [[nodiscard]] Result<std::vector<Endpoint>> locate(const std::string& address) const;

  /// Closes the ports, for good.
  void stop();

 private:
  struct Port {
    Port(const Acceptor& acceptor, Descriptor socket)
        : address(Endpoint::of(socket).address()), listener(acceptor, std::move(socket)) {}

    std::string address;
    Listener listener;
  };

  /// Listens on these hosts, and makes them the address, after `prefix`. Only the first must work.
  Status listen_at(const std::vector<std::string>& hosts, const std::string& prefix = "");

  const std::optional<Endpoint> listen_;
  mutable std::mutex mutex_;
  std::optional<Acceptor> acceptor_;
  /// By host. A port stays open when the address changes, since others may still have the old one.
  std::map<std::string, Port> ports_;
  std::string address_;
  std::string leader_host_ = "127.0.0.1";
  std::uint16_t leader_port_ = 0;
};

}  // namespace kvactor::backends::net
