#include "runtime/network/middleman.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <endian.h>

namespace kvactor::detail {
namespace {

/// CAF names a node by its host and process id, which two containers can share. Modules are
/// initialised in order and before any starts, so this one has the last word.
class NodeName final : public caf::actor_system::module {
 public:
  NodeName(caf::actor_system& system, core::cluster::NodeId node) : system_(system), node_(node) {}

  void init(caf::actor_system_config& /*config*/) override {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): CAF has no setter
    const_cast<caf::node_id&>(system_.node()) = caf_node_of(node_);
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

caf::node_id caf_node_of(core::cluster::NodeId node) {
  caf::node_id::default_data::host_id_type host{};
  const std::uint64_t big_endian = htobe64(node);
  std::memcpy(host.data(), &big_endian, sizeof big_endian);
  return caf::make_node_id(1, host);
}

Duration link_patience(Duration peer_timeout) {
  return std::min<Duration>(peer_timeout, std::chrono::hours(24));
}

void load_middleman(caf::actor_system_config& config, core::cluster::NodeId node,
                    Duration peer_timeout) {
  config.load<caf::io::middleman>();
  config.module_factories.emplace_back([node](caf::actor_system& system) {
    return new NodeName(system, node);  // NOLINT(cppcoreguidelines-owning-memory): CAF takes it
  });
  config.set("middleman.workers", std::size_t{0});
  config.set("middleman.attach-utility-actors", true);
  // Peer actors notice silence first. This closes the links of nodes that never joined.
  config.set("middleman.heartbeat-interval", caf::timespan(link_patience(peer_timeout)));
  config.set("middleman.connection-timeout", caf::timespan(link_patience(peer_timeout) * 4));
}

}  // namespace kvactor::detail
