#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/transport/poll_loop.hpp"
#include "backends/transport/ucx/channel.hpp"
#include "backends/transport/ucx/log.hpp"
#include "backends/transport/ucx/terms.hpp"
#include "backends/transport/ucx/worker.hpp"

namespace kvactor::backends::ucx {

/// Carries the messages of all a node's channels, through one worker and one endpoint for each
/// peer. Once the loop runs, only its thread calls it.
///
/// UCX pairs the n-th endpoint that one worker makes for another with the n-th that the other makes
/// for it, and closing one breaks both. So the two nodes count their connections, and agree on the
/// number before they use one.
class Router final : public net::SocketTask {
 public:
  using NodeId = core::cluster::NodeId;

  Router(std::unique_ptr<Context> context, std::shared_ptr<net::PollLoop> loop, Warnings warnings,
         std::uint64_t max_connections);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  /// Fails every channel.
  ~Router() override;

  Status open();
  [[nodiscard]] const std::string& address() const { return worker_.address(); }
  Warnings& warnings() { return warnings_; }

  /// Makes a channel, which is served until it fails. The connection to a peer lasts as long as one
  /// of its channels. Nothing may be sent on the channel before `connect`.
  Result<std::shared_ptr<Channel>> add_channel(NodeId peer, StreamId here, StreamId there);
  /// The number of the connection to this peer, or of the next one if there is none.
  [[nodiscard]] std::uint64_t connection_number(NodeId peer);
  /// Makes the connection of this number, unless it or a later one is there. That fails the
  /// channels which have used an earlier one.
  Status connect(StreamId channel, std::uint64_t number, const std::string& address);
  /// Closes the connection to this peer, and fails the channels that have used it.
  void disconnect(NodeId peer, const std::string& cause);
  /// How many whole messages have come from this peer, on any of its channels.
  [[nodiscard]] std::uint64_t arrivals_from(NodeId peer) const {
    return connections_.at(peer).arrivals;
  }

  [[nodiscard]] Wait wait() const override { return worker_.wait(); }
  bool advance() override;
  bool expire() override { return advance(); }

 private:
  /// The front of every message, in little-endian order.
  struct Header {
    StreamId stream{};
    std::uint64_t offset = 0;
    std::uint64_t consumed = 0;
  };
  struct Connection {
    Router* router = nullptr;
    NodeId peer = 0;
    /// How many endpoints were made for the peer.
    std::uint64_t number = 0;
    ucp_ep_h endpoint = nullptr;
    std::size_t channels = 0;
    std::uint64_t arrivals = 0;
  };
  struct Route {
    std::shared_ptr<Channel> channel;
    Connection* connection = nullptr;
    StreamId there{};
    bool is_connected = false;
  };
  /// A send or a receive that UCX has not completed. It keeps the channel's buffer from reuse.
  struct Request {
    Router* router = nullptr;
    std::list<Request>::iterator place;
    std::shared_ptr<Channel> channel;
    Connection* connection = nullptr;
    Header header;
    /// Zero for a send.
    std::size_t arriving_bytes = 0;
  };
  struct Failure {
    NodeId peer = 0;
    std::uint64_t number = 0;
    ucs_status_t status = UCS_OK;
  };

  void serve(StreamId channel);
  void send(const Route& route, const Window::Message& message);
  ucs_status_t receive(const Header& header, void* data, std::size_t size_bytes, bool is_offer);
  Request& begin_request(const Route& route, const Header& header);
  void end_request(Request& request, ucs_status_t status);
  void fail_channels(const std::string& cause);

  std::unique_ptr<Context> context_;
  std::shared_ptr<net::PollLoop> loop_;
  Warnings warnings_;
  std::uint64_t max_connections_;
  Worker worker_;
  /// An entry outlasts its endpoint, since UCX goes on counting.
  std::map<NodeId, Connection> connections_;
  std::map<StreamId, Route> routes_;
  std::list<Request> requests_;
  /// The endpoints that UCX has given up, which cannot be closed from within its callbacks.
  std::vector<Failure> failures_;
};

}  // namespace kvactor::backends::ucx
