#include "runtime/links/middleman.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <endian.h>

#include "runtime/links/multiplexer.hpp"
#include "runtime/links/scheduler.hpp"

namespace kvactor::detail {
namespace {

/// CAF leaves a broker's mailbox open when it ends. A heartbeat's tick that came then would stay
/// there, and keep its sender, the broker, from being freed.
void close_mailbox_at_exit(const caf::actor& handle) {
  auto* broker = static_cast<caf::io::basp_broker*>(caf::actor_cast<caf::abstract_actor*>(handle));
  // This is the step that brokers skip. The rest of `cleanup` is harmless to repeat.
  broker->attach_functor([broker] { broker->scheduled_actor::cleanup(caf::error(), nullptr); });
}

/// CAF's middleman, but one that can be destroyed after its thread was refused.
class Middleman final : public caf::io::middleman {
 public:
  explicit Middleman(caf::actor_system& system) : middleman(system), multiplexer_(&system) {}

  caf::io::network::multiplexer& backend() override { return multiplexer_; }
  void start() override {
    start_module(system(), [this] { middleman::start(); });
  }

 private:
  Multiplexer multiplexer_;
};

/// Sets the node's id, and has the broker's mailbox closed at the end. CAF initialises and starts
/// modules in order, so this one runs after the middleman.
class NodeSetup final : public caf::actor_system::module {
 public:
  NodeSetup(caf::actor_system& system, core::cluster::NodeId node) : system_(system), node_(node) {}

  void init(caf::actor_system_config& /*config*/) override {
    // CAF names a node by its host and process id, which two containers can share.
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): CAF has no setter
    const_cast<caf::node_id&>(system_.node()) = caf_node_of(node_);
  }
  void start() override {
    start_module(system_, [this] { close_mailbox_at_exit(basp_broker_of(system_)); });
  }
  void stop() override {}
  [[nodiscard]] id_t id() const override { return network_manager; }
  void* subtype_ptr() override { return this; }

 private:
  caf::actor_system& system_;
  core::cluster::NodeId node_;
};

}  // namespace

caf::node_id caf_node_of(core::cluster::NodeId node) {
  caf::node_id::default_data::host_id_type host{};
  const std::uint64_t big_endian = htobe64(node);
  std::memcpy(host.data(), &big_endian, sizeof big_endian);
  return caf::make_node_id(1, host);
}

caf::actor basp_broker_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

Duration link_timeout(Duration peer_timeout) {
  return std::min<Duration>(peer_timeout, std::chrono::hours(24));
}

void load_middleman(caf::actor_system_config& config, core::cluster::NodeId node,
                    Duration peer_timeout) {
  config.module_factories.emplace_back([](caf::actor_system& system) -> caf::actor_system::module* {
    // A simulation asks for CAF's test multiplexer, which has no thread.
    const auto backend =
        caf::get_or(system.config(), "middleman.network-backend", caf::atom("default"));
    if (backend == caf::atom("testing")) {
      return caf::io::middleman::make(system, caf::detail::type_list<>());
    }
    return new Middleman(system);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
  config.module_factories.emplace_back([node](caf::actor_system& system) {
    return new NodeSetup(system, node);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
  config.set("middleman.workers", std::size_t{0});
  config.set("middleman.attach-utility-actors", true);
  // Peer actors notice silence first. This only closes the links of nodes that never joined, and
  // does so rarely, since each of its heartbeats wakes both ends of every link.
  config.set("middleman.heartbeat-interval", caf::timespan(link_timeout(peer_timeout) * 15));
  config.set("middleman.connection-timeout", caf::timespan(link_timeout(peer_timeout) * 30));
}

}  // namespace kvactor::detail
