#include "runtime/network/middleman.hpp"

#include <cstring>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>

namespace kvactor::detail {
namespace {

/// CAF names a node by its host and process id, which two containers can share. Modules are
/// initialised in order and before any starts, so this one has the last word.
class NodeName final : public caf::actor_system::module {
 public:
  NodeName(caf::actor_system& system, core::cluster::NodeId node) : system_(system), node_(node) {}

  void init(caf::actor_system_config& /*config*/) override {
    caf::node_id::default_data::host_id_type host{};
    std::memcpy(host.data(), &node_, sizeof node_);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): CAF has no setter
    const_cast<caf::node_id&>(system_.node()) = caf::make_node_id(1, host);
  }
  void start() override {}
  void stop() override {}
  [[nodiscard]] id_t id() const override { return network_manager; }
  void* subtype_ptr() override { return this; }

 private:
  caf::actor_system& system_;
  core::cluster::NodeId node_;
};

}  // namespace

void load_middleman(caf::actor_system_config& config, core::cluster::NodeId node,
                    Duration peer_timeout) {
  config.load<caf::io::middleman>();
  config.module_factories.emplace_back([node](caf::actor_system& system) {
    return new NodeName(system, node);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
  config.set("middleman.workers", std::size_t{0});
  config.set("middleman.attach-utility-actors", true);
  // Peer actors notice silence first. This closes the links of nodes that never joined.
  config.set("middleman.heartbeat-interval", caf::timespan(peer_timeout));
  config.set("middleman.connection-timeout", caf::timespan(peer_timeout * 4));
}

}  // namespace kvactor::detail
