#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "backends/tls/handshakes.hpp"
#include "backends/transport/socket_stream.hpp"
#include "backends/transport/stream_ports.hpp"
#include "backends/transport/stream_upgrade.hpp"
#include "runtime/links/blocking_actor.hpp"

namespace kvactor::detail {

/// Opens and accepts streams on TCP sockets. The poll loop makes their handshakes, and each stream
/// then gets one of a few threads that wait for sockets.
class SocketStreams final : public core::link::Streams,
                            public std::enable_shared_from_this<SocketStreams> {
 public:
  struct Options {
    core::cluster::NodeId node = 0;
    /// Only a node with a pool listens.
    bool listens = false;
    bool trusts_network = false;
    /// `cluster.listen`, if it is set.
    std::optional<backends::net::Endpoint> listen{};
    std::uint32_t threads = 1;
    Duration timeout{};
    backends::net::PoolFile pool{};
    std::shared_ptr<backends::net::StreamUpgrade> upgrade{};
  };

  static std::shared_ptr<SocketStreams> make(caf::actor_system& system,
                                             std::shared_ptr<backends::net::PollLoop> poll_loop,
                                             backends::net::TlsContext context, Options options);
  /// Only `make` calls this.
  SocketStreams(caf::actor_system& system, std::shared_ptr<backends::net::PollLoop> poll_loop,
                Options options);

  [[nodiscard]] std::string address() override { return ports_->address(); }
  void accept(Accepted accepted) override;
  void open(core::cluster::NodeId node, const std::string& address, Opened opened) override;

  /// The network tells these where its control link runs.
  [[nodiscard]] backends::net::StreamPorts& ports() { return *ports_; }
  /// Only the poll loop's thread calls these two. `serve` takes a link that another node has opened
  /// for blocks.
  void use(backends::net::TlsContext context) { handshakes_->use(std::move(context)); }
  void serve(const backends::net::Link& link);

  /// Closes the ports, fails the streams, drops every callback, and tells the threads to end.
  void stop();

 private:
  using Clock = backends::net::Clock;
  using Made = Result<std::unique_ptr<core::link::Stream>>;

  struct Thread {
    Thread(caf::actor_system& system, std::shared_ptr<backends::net::ReadinessLoop> opened);

    std::shared_ptr<backends::net::ReadinessLoop> loop;
    BlockingActor actor;
  };

  /// Goes through the endpoints in order, from the first that has not been `tried`.
  void dial(core::cluster::NodeId node, const std::vector<backends::net::Endpoint>& endpoints,
            std::size_t tried, Clock::time_point deadline, const Opened& opened);
  /// Turns a link into a stream on the fastest path that both ends allow.
  void choose_path(const backends::net::Link& link, bool is_opener, const Opened& then);
  /// Takes the threads in turn, and starts each when it is first needed.
  Result<std::shared_ptr<backends::net::ReadinessLoop>> next_loop();

  caf::actor_system& system_;
  const std::shared_ptr<backends::net::PollLoop> poll_loop_;
  const Options options_;
  std::shared_ptr<backends::net::Handshakes> handshakes_;
  std::unique_ptr<backends::net::StreamPorts> ports_;

  std::mutex mutex_;
  Accepted accepted_;
  std::deque<Thread> threads_;
  std::size_t turn_ = 0;
  bool is_stopped_ = false;
};

}  // namespace kvactor::detail
