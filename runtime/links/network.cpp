#include "runtime/links/network.hpp"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>

#include "backends/election/lock_election.hpp"
#include "backends/election/port_elections.hpp"
#include "backends/transport/pool_passing.hpp"
#include "runtime/links/blocking_actor.hpp"
#include "runtime/links/credential.hpp"
#include "runtime/links/links.hpp"
#include "runtime/links/middleman.hpp"

namespace kvactor::detail {
namespace {

namespace net = backends::net;
using core::cluster::Election;
using core::cluster::Leadership;
using core::cluster::NodeId;

/// How soon a node that holds no elections notices that its files are gone.
constexpr Duration upkeep_interval = std::chrono::seconds(5);

/// What the switchboard's thread works with.
struct Exchange {
  net::HostFolder folder;
  std::shared_ptr<net::PollLoop> poll_loop;
  std::shared_ptr<net::Handshakes> handshakes;
  Links links;

  void dial(const Result<std::vector<net::Endpoint>>& endpoints, net::Clock::time_point deadline,
            const Links::Connected& then) const {
    if (!endpoints) return then(endpoints.status());
    handshakes->dial(*endpoints, deadline, [to = links, deadline, then](Result<net::Link> link) {
      if (!link) return then(link.status());
      to.connect(*std::move(link), deadline, then);
    });
  }

  /// For a path or a numeric address, which need no lookup.
  [[nodiscard]] Result<std::vector<net::Endpoint>> locate(const std::string& address) const {
    if (!address.starts_with('/')) return net::resolve(address);
    // The path is the leader's own spelling of this folder.
    const auto endpoint = folder.endpoint(std::filesystem::path(address).filename());
    if (!endpoint) return endpoint.status();
    return std::vector{*endpoint};
  }
};

/// What the elector's thread works with.
struct Presence {
  Presence(std::shared_ptr<const Exchange> shared, Credential loaded,
           std::shared_ptr<core::PoolMemory> memory)
      : pool(std::move(memory)), exchange(std::move(shared)), credential(std::move(loaded)) {}

  /// Puts back what has been deleted from the folder. What fails is tried again the next time.
  void keep() {
    if (is_stopped) return;
    if (pool_socket) (void)pool_socket->keep();
    if (const net::TlsContext context = credential.keep()) {
      exchange->poll_loop->post([to = exchange->handshakes, context] { to->use(context); });
    }
  }

  /// Shutdown joins threads only once the pool is let go, and this one may be stuck in a lookup.
  std::shared_ptr<core::PoolMemory> pool;
  std::shared_ptr<const Exchange> exchange;
  Credential credential;
  std::optional<net::FolderSocket> pool_socket;
  std::unique_ptr<Election> election;
  std::atomic<bool> is_stopped{false};
};

class RealNetwork final : public actors::Network {
 public:
  RealNetwork(caf::actor_system& system, std::shared_ptr<Presence> presence, Duration patience)
      : exchange_(presence->exchange), presence_(std::move(presence)), patience_(patience) {
    poll_loop_.emplace(system, "switchboard");
    elector_.emplace(system, "elector", upkeep_interval, [kept = presence_] { kept->keep(); });
    poll_loop_->post([board = exchange_->poll_loop] { board->run(); });
  }
  RealNetwork(const RealNetwork&) = delete;
  RealNetwork& operator=(const RealNetwork&) = delete;
  ~RealNetwork() override { RealNetwork::stop(); }

  void publish(caf::strong_actor_ptr actor) override {
    if (exchange_) exchange_->links.publish(std::move(actor));
  }

  void elect(Then<Leadership> then) override {
    if (!exchange_) return;
    elector_->post([presence = presence_, then = std::move(then)] {
      if (presence->is_stopped) return;
      presence->keep();
      then(presence->election->poll());
    });
  }

  void connect(const std::string& address, Then<caf::strong_actor_ptr> then) override {
    if (!exchange_) return;
    const auto deadline = net::Clock::now() + patience_;
    const Links::Connected answer = [address,
                                     then = std::move(then)](Result<caf::strong_actor_ptr> actor) {
      if (!actor) return then(net::cannot_reach(address, actor.status()));
      then(std::move(actor));
    };
    if (address.starts_with('/') || net::is_numeric(address)) {
      exchange_->poll_loop->post([exchange = exchange_, address, deadline, answer] {
        exchange->dial(exchange->locate(address), deadline, answer);
      });
      return;
    }
    // A slow lookup would leave no time to connect, ever, so the time starts after it.
    elector_->post([presence = presence_, address, patience = patience_, answer] {
      if (presence->is_stopped) return;
      presence->exchange->poll_loop->post(
          [exchange = presence->exchange, endpoints = net::resolve(address), patience, answer] {
            exchange->dial(endpoints, net::Clock::now() + patience, answer);
          });
    });
  }

  void disconnect(const caf::node_id& node) override {
    if (exchange_) exchange_->links.disconnect(node);
  }

  void map_pool(NodeId node, Then<std::shared_ptr<core::PoolMemory>> then) override {
    if (!exchange_) return;
    const auto deadline = net::Clock::now() + patience_;
    exchange_->poll_loop->post([exchange = exchange_, node, deadline, then = std::move(then)] {
      net::fetch_pool(*exchange->poll_loop, exchange->folder, node, deadline, then);
    });
  }

  void stop() override {
    if (!exchange_) return;
    presence_->is_stopped = true;
    presence_->election->interrupt();
    exchange_->poll_loop->stop();
    elector_->post([presence = std::move(presence_)] {
      presence->election = nullptr;
      presence->pool_socket.reset();
    });
    std::exchange(exchange_, nullptr)->links.stop();
    elector_.reset();
    poll_loop_.reset();
  }

 private:
  /// Both are null once it has stopped.
  std::shared_ptr<const Exchange> exchange_;
  std::shared_ptr<Presence> presence_;
  Duration patience_;
  std::optional<BlockingActor> poll_loop_;
  std::optional<BlockingActor> elector_;
};

net::HostFolder::Shared shared_by_neighbours(const config::Settings::Cluster& cluster) {
  using enum net::HostFolder::Shared;
  // Nodes that meet in the folder are neighbours, even if it was made again between their starts.
  if (!cluster.has_address()) return boot;
  // Network namespaces stand for hosts, unless a folder has been named for them to share.
  return cluster.folder ? folder : network_namespace;
}

Result<net::Addresses> resolve_addresses(const config::Settings::Cluster& cluster) {
  net::Addresses addresses{
      .listen = {}, .leader = cluster.leader, .etcd = {}, .other_leaders = cluster.other_leaders};
  if (cluster.etcd) addresses.etcd = *cluster.etcd;
  const bool is_etcd_local = cluster.etcd && std::ranges::all_of(addresses.etcd, net::is_loopback);
  std::optional<std::string> listen = cluster.listen;
  if (!listen && is_etcd_local && !cluster.is_visitor) listen = "127.0.0.1:0";
  if (listen) {
    const auto endpoint = net::resolve_listen(*listen);
    if (!endpoint) return endpoint.status();
    if (is_etcd_local && endpoint->is_wildcard()) return net::nothing_to_advertise();
    addresses.listen = *endpoint;
  }
  return addresses;
}

Result<std::unique_ptr<Election>> make_election(const config::Settings& settings,
                                                const net::Addresses& addresses, NodeId node,
                                                const Exchange& exchange) {
  const auto& cluster = settings.cluster;
  const std::string name = cluster.name.value_or("default");
  const net::Reception reception{exchange.poll_loop, exchange.handshakes};
  if (!cluster.has_address())
    return net::make_lock_election(exchange.folder, name, node, reception, !cluster.is_visitor);
  if (!cluster.etcd) return net::make_fixed_election(addresses, reception);
  return net::make_listening_etcd_election({.endpoints = *cluster.etcd,
                                            .credential = cluster.etcd_credential,
                                            .cluster = name,
                                            .lease = link_patience(settings.timeouts.peer),
                                            .candidacy = nullptr},
                                           addresses, reception);
}

Status share_pool(Presence& presence, NodeId node, const core::PoolMemory& pool) {
  const auto service = net::make_pool_service(pool.descriptor());
  if (!service) return service.status();
  const Exchange& exchange = *presence.exchange;
  return presence.pool_socket
      .emplace(exchange.folder, net::pool_socket_name(node),
               net::Reception{exchange.poll_loop, *service})
      .keep();
}

}  // namespace

Result<OpenNetwork> open_network(caf::actor_system& system, const config::Settings& settings,
                                 NodeId node, std::shared_ptr<core::PoolMemory> pool) {
  const auto& cluster = settings.cluster;
  const Duration patience = link_patience(settings.timeouts.peer);
  const net::HostFolder folder(cluster.folder);
  Credential credential(folder, node);
  const auto context = credential.load(cluster);
  if (!context) return context.status();
  const auto host = folder.host(shared_by_neighbours(cluster));
  if (!host) return host.status();
  const auto addresses = resolve_addresses(cluster);
  if (!addresses) return addresses.status();
  const auto poll_loop = net::PollLoop::open();
  if (!poll_loop) return poll_loop.status();

  const Links links(system);
  const auto handshakes =
      std::make_shared<net::Handshakes>(**poll_loop, *context, node, patience,
                                        [links](net::Link link) { links.accept(std::move(link)); });
  const auto presence = std::make_shared<Presence>(
      std::make_shared<Exchange>(Exchange{folder, *poll_loop, handshakes, links}),
      std::move(credential), pool);
  auto election = make_election(settings, *addresses, node, *presence->exchange);
  if (!election) return election.status();
  presence->election = *std::move(election);

  folder.sweep();
  if (pool && pool->descriptor() >= 0) {
    if (Status status = share_pool(*presence, node, *pool); !status) return status;
  }
  return OpenNetwork{std::make_shared<RealNetwork>(system, presence, patience), *host,
                     [kept = *addresses] { return kept.interface_address(); }};
}

}  // namespace kvactor::detail
