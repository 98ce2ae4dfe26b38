#pragma once

#include "actors/cluster/network.hpp"
#include "tests/actors/cluster/sim_node.hpp"

namespace kvactor::test {

/// One node's way to the election, and to the others' brokers and pools.
class SimCluster::SimNetwork final : public actors::Network {
 public:
  explicit SimNetwork(SimNode& node) : node_(node), state_(node.state) {}

  void publish(caf::strong_actor_ptr actor) override { node_.published = std::move(actor); }
  void elect(core::cluster::Stance stance, Then<core::cluster::Leadership> then) override;
  void connect(const std::string& address, Then<caf::strong_actor_ptr> then) override;
  void disconnect(const caf::node_id& node) override { node_.hang_up(&node); }
  void map_pool(core::cluster::NodeId node, bool is_writable,
                Then<core::shared_index::MappedPool> then) override;
  void watch_mappings(std::function<void(std::uint64_t, bool)> changed) override {
    *node_.mapping_changed = std::move(changed);
  }
  void stop() override;

 private:
  SimNode& node_;
  State& state_;
};

}  // namespace kvactor::test
