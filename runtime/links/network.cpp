#include "runtime/links/network.hpp"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>

#include "backends/election/elections.hpp"
#include "backends/transport/pool_passing.hpp"
#include "runtime/links/blocking_actor.hpp"
#include "runtime/links/credential.hpp"
#include "runtime/links/links.hpp"
#include "runtime/links/middleman.hpp"
#include "runtime/links/socket_streams.hpp"

namespace kvactor::detail {
namespace {

namespace net = backends::net;
using core::cluster::Election;
using core::cluster::Leadership;
using core::cluster::NodeId;
using core::cluster::Stance;

/// A node notices within this time that its files are gone.
constexpr Duration restore_interval = std::chrono::seconds(5);

Result<Leadership> take_part(Election& election, Stance stance) {
  if (stance == Stance::abstain) return election.abstain();
  return stance == Stance::challenge ? election.challenge() : election.poll();
}

/// A node gives its leader up `timeouts.peer` after the last beat that the leader has answered, and
/// should then find the lock's lease expired. The minimum is for a busy machine.
Duration lock_lease(Duration peer_timeout) {
  return std::max<Duration>(link_timeout(peer_timeout) * 3 / 4, std::chrono::milliseconds(500));
}

/// Makes outgoing links, on the poll loop's thread.
struct Connector {
  net::HostFolder folder;
  std::shared_ptr<net::PollLoop> poll_loop;
  std::shared_ptr<net::Handshakes> handshakes;
  Links links;
  /// Null in a cluster that has only a name.
  std::shared_ptr<SocketStreams> streams;

  /// The handshake has `timeout`, and so has CAF's after it.
  void dial(const Result<std::vector<net::Endpoint>>& endpoints, Duration timeout,
            const Links::Connected& then) const {
    if (!endpoints) return then(endpoints.status());
    handshakes->dial(*endpoints, net::Clock::now() + timeout,
                     [to = links, blocks = streams, timeout, then](Result<net::Link> link) {
                       if (!link) return then(link.status());
                       // A node that cannot listen must try again, or it would be a member that
                       // nobody reaches.
                       if (blocks) {
                         const int socket = link->stream->descriptor();
                         const Status status =
                             blocks->ports().follow(net::Endpoint::of(socket),
                                                    net::Endpoint::peer_of(socket), link->traits);
                         if (!status) return then(status);
                       }
                       to.connect(*std::move(link), net::Clock::now() + timeout, then);
                     });
  }

  /// Gives the endpoints of a path or a numeric address, without blocking.
  [[nodiscard]] Result<std::vector<net::Endpoint>> locate(const std::string& address) const {
    if (!address.starts_with('/')) return net::resolve(address);
    // The leader may know this folder under another path, so only the file's name is used.
    const auto endpoint = folder.endpoint(std::filesystem::path(address).filename());
    if (!endpoint) return endpoint.status();
    return std::vector{*endpoint};
  }
};

/// The state of the elector, the blocking actor that runs elections, looks names up and restores
/// this node's files.
struct ElectorState {
  ElectorState(std::shared_ptr<const Connector> shared, Credential loaded,
               std::shared_ptr<core::PoolMemory> memory)
      : pool(std::move(memory)), connector(std::move(shared)), credential(std::move(loaded)) {}

  /// Restores what has been deleted from the host folder. What fails is tried again the next time.
  void restore() {
    if (is_stopped) return;
    if (pool_socket) (void)pool_socket->restore();
    if (const net::TlsContext context = credential.restore()) {
      connector->poll_loop->post([to = connector, context] {
        to->handshakes->use(context);
        if (to->streams) to->streams->use(context);
      });
    }
  }

  /// Holds an election, and listens for streams if this node wins.
  [[nodiscard]] Result<Leadership> elect(Stance stance) const {
    Result<Leadership> outcome = take_part(*election, stance);
    if (!outcome || !outcome->is_mine || !connector->streams) return outcome;
    net::StreamPorts& ports = connector->streams->ports();
    Status status = uses_etcd ? ports.lead_at(outcome->address) : ports.lead_at_fixed_address();
    if (!status) return status;
    return outcome;
  }

  /// Shutdown joins threads only after the pool is released. Holding the pool keeps it from waiting
  /// for an elector that is stuck in a lookup.
  std::shared_ptr<core::PoolMemory> pool;
  std::shared_ptr<const Connector> connector;
  Credential credential;
  std::optional<net::FolderSocket> pool_socket;
  /// Only the poll loop's thread uses what this points to.
  std::shared_ptr<net::MappingChanged> mapping_watcher = std::make_shared<net::MappingChanged>();
  std::unique_ptr<Election> election;
  bool uses_etcd = false;
  std::atomic<bool> is_stopped{false};
};

class RealNetwork final : public actors::Network {
 public:
  RealNetwork(caf::actor_system& system, std::shared_ptr<ElectorState> state, Duration timeout)
      : connector_(state->connector), state_(std::move(state)), timeout_(timeout) {
    poll_loop_.emplace(system, "poll loop");
    // Each election restores the files, and a node holds at least one in each `timeouts.peer`.
    BlockingActor::Job between_elections;
    if (timeout > restore_interval) between_elections = [kept = state_] { kept->restore(); };
    elector_.emplace(system, "elector", restore_interval, std::move(between_elections));
    poll_loop_->post([loop = connector_->poll_loop] { loop->run(); });
  }
  RealNetwork(const RealNetwork&) = delete;
  RealNetwork& operator=(const RealNetwork&) = delete;
  ~RealNetwork() override { RealNetwork::stop(); }

  void publish(caf::strong_actor_ptr actor) override {
    if (connector_) connector_->links.publish(std::move(actor));
  }

  void elect(Stance stance, Then<Leadership> then) override {
    if (!connector_) return;
    elector_->post([state = state_, stance, then = std::move(then)] {
      if (state->is_stopped) return;
      state->restore();
      then(state->elect(stance));
    });
  }

  void connect(const std::string& address, Then<caf::strong_actor_ptr> then) override {
    if (!connector_) return;
    const Links::Connected answer = [address,
                                     then = std::move(then)](Result<caf::strong_actor_ptr> actor) {
      if (!actor) return then(net::cannot_reach(address, actor.status()));
      then(std::move(actor));
    };
    if (address.starts_with('/') || net::is_numeric(address)) {
      connector_->poll_loop->post([connector = connector_, address, timeout = timeout_, answer] {
        connector->dial(connector->locate(address), timeout, answer);
      });
      return;
    }
    // The timeout starts after the lookup. Otherwise a slow resolver would fail every attempt.
    elector_->post([state = state_, address, timeout = timeout_, answer] {
      if (state->is_stopped) return;
      state->connector->poll_loop->post([connector = state->connector,
                                         endpoints = net::resolve(address), timeout,
                                         answer] { connector->dial(endpoints, timeout, answer); });
    });
  }

  void disconnect(const caf::node_id& node) override {
    if (connector_) connector_->links.disconnect(node);
  }

  void map_pool(NodeId node, bool is_writable, Then<core::shared_index::MappedPool> then) override {
    if (!connector_) return;
    const auto deadline = net::Clock::now() + timeout_;
    connector_->poll_loop->post([=, connector = connector_, then = std::move(then)] {
      net::fetch_pool(*connector->poll_loop, connector->folder, node, is_writable, deadline, then);
    });
  }

  void watch_mappings(net::MappingChanged changed) override {
    if (!connector_) return;
    connector_->poll_loop->post(
        [watcher = state_->mapping_watcher, changed = std::move(changed)] { *watcher = changed; });
  }

  void stop() override {
    if (!connector_) return;
    state_->is_stopped = true;
    state_->election->interrupt();
    connector_->poll_loop->stop();
    if (connector_->streams) connector_->streams->stop();
    elector_->post([state = std::move(state_)] {
      state->election = nullptr;
      state->pool_socket.reset();
    });
    std::exchange(connector_, nullptr)->links.stop();
    elector_.reset();
    poll_loop_.reset();
  }

 private:
  /// Both are null once it has stopped.
  std::shared_ptr<const Connector> connector_;
  std::shared_ptr<ElectorState> state_;
  Duration timeout_;
  std::optional<BlockingActor> poll_loop_;
  std::optional<BlockingActor> elector_;
};

net::HostFolder::Shared shared_by_neighbours(const config::Settings::Cluster& cluster) {
  using enum net::HostFolder::Shared;
  // Nodes that meet in the folder are neighbours, even if it was made again between their starts.
  if (!cluster.has_address()) return boot;
  // Each network namespace counts as a host, unless a folder has been named for them to share.
  return cluster.folder ? folder : network_namespace;
}

Result<net::Addresses> resolve_addresses(const config::Settings::Cluster& cluster) {
  net::Addresses addresses{.listen = {}, .leader = cluster.leader, .etcd = {}};
  if (cluster.etcd) addresses.etcd = *cluster.etcd;
  const bool is_etcd_local = cluster.etcd && std::ranges::all_of(addresses.etcd, net::is_loopback);
  std::optional<std::string> listen = cluster.listen;
  if (!listen && is_etcd_local && !cluster.is_admin_client) listen = "127.0.0.1:0";
  if (listen) {
    const auto endpoint = net::resolve_listen(*listen);
    if (!endpoint) return endpoint.status();
    if (is_etcd_local && endpoint->is_wildcard()) return net::no_address_to_advertise();
    addresses.listen = *endpoint;
  }
  return addresses;
}

Result<std::unique_ptr<Election>> make_election(const config::Settings& settings,
                                                const net::Addresses& addresses, NodeId node,
                                                const Connector& connector) {
  const auto& cluster = settings.cluster;
  const std::string name = cluster.name.value_or("default");
  const net::Acceptor acceptor{connector.poll_loop, connector.handshakes};
  if (!cluster.has_address())
    return net::make_lock_election(connector.folder, name, node, lock_lease(settings.timeouts.peer),
                                   acceptor, !cluster.is_admin_client);
  if (!cluster.etcd) return net::make_fixed_election(addresses, acceptor);
  return net::make_listening_etcd_election({.endpoints = *cluster.etcd,
                                            .credential = cluster.etcd_credential,
                                            .cluster = name,
                                            .lease = link_timeout(settings.timeouts.peer),
                                            .candidacy = nullptr},
                                           addresses, acceptor);
}

Status share_pool(ElectorState& state, NodeId node, const core::PoolMemory& pool) {
  const Connector& connector = *state.connector;
  const auto changed = [watcher = state.mapping_watcher](std::uint64_t mapping, bool is_open) {
    if (*watcher) (*watcher)(mapping, is_open);
  };
  const auto handler = net::make_pool_sender(*connector.poll_loop, pool, changed);
  if (!handler) return handler.status();
  return state.pool_socket
      .emplace(connector.folder, net::pool_socket_name(node),
               net::Acceptor{connector.poll_loop, *handler})
      .restore();
}

SocketStreams::Options stream_options(const config::Settings& settings, NodeId node,
                                      const net::Addresses& addresses,
                                      const core::PoolMemory* pool) {
  return {
      .node = node,
      .listens = settings.memory.size_bytes != 0,
      .trusts_network = settings.cluster.trusts_network(),
      .listen = settings.cluster.listen ? addresses.listen : std::nullopt,
      .threads = settings.copy.lanes,
      .timeout = link_timeout(settings.timeouts.peer),
      .pool = pool != nullptr ? net::PoolFile{pool->bytes(), pool->descriptor()} : net::PoolFile()};
}

/// What this node says of itself on a control link, and on its port while it leads.
net::Traits control_traits(const config::Settings& settings, const net::Addresses& addresses) {
  const auto& cluster = settings.cluster;
  // With etcd, every node is given the same one of the leader's addresses.
  const auto& listen = addresses.listen;
  const bool is_on_all = !cluster.etcd && listen && listen->is_wildcard();
  return {.carries_control = true,
          .carries_blocks = cluster.has_address() && settings.memory.size_bytes != 0,
          .trusts_network = cluster.trusts_network(),
          .is_on_all_ipv4 = is_on_all,
          .is_on_all_ipv6 = is_on_all && listen->family() == AF_INET6};
}

}  // namespace

Result<OpenNetwork> open_network(caf::actor_system& system, const config::Settings& settings,
                                 NodeId node, std::shared_ptr<core::PoolMemory> pool,
                                 std::shared_ptr<net::StreamUpgrade> upgrade) {
  const auto& cluster = settings.cluster;
  const Duration timeout = link_timeout(settings.timeouts.peer);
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
  const std::string rdma_obstacle =
      upgrade ? upgrade->obstacle() : "the backend table lacks [backends.UCX]";
  std::shared_ptr<SocketStreams> streams;
  if (cluster.has_address()) {
    SocketStreams::Options options = stream_options(settings, node, *addresses, pool.get());
    options.upgrade = std::move(upgrade);
    streams = SocketStreams::make(system, *poll_loop, *context, std::move(options));
  }
  const auto handshakes = std::make_shared<net::Handshakes>(
      **poll_loop, *context, node, control_traits(settings, *addresses), timeout,
      [links, streams](net::Link link) {
        if (link.traits.carries_control) return links.accept(std::move(link));
        streams->serve(link);
      });
  const auto state = std::make_shared<ElectorState>(
      std::make_shared<Connector>(Connector{folder, *poll_loop, handshakes, links, streams}),
      std::move(credential), pool);
  auto election = make_election(settings, *addresses, node, *state->connector);
  if (!election) return election.status();
  state->election = *std::move(election);
  state->uses_etcd = cluster.etcd.has_value();

  folder.remove_stale_files();
  if (pool && pool->index() != nullptr) {
    if (Status status = share_pool(*state, node, *pool); !status) return status;
  }
  return OpenNetwork{std::make_shared<RealNetwork>(system, state, timeout), *host, streams,
                     rdma_obstacle};
}

}  // namespace kvactor::detail
