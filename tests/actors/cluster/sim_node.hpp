#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/test_multiplexer.hpp>
#include <caf/scheduler/test_coordinator.hpp>

#include "core/pool/grant.hpp"
#include "runtime/wiring/node.hpp"
#include "tests/actors/cluster/sim_state.hpp"

namespace kvactor::test {

/// A runtime on an actor system that moves only when it is stepped.
class SimCluster::SimNode final : public Node {
  struct SystemConfig : caf::actor_system_config {
    explicit SystemConfig(core::cluster::NodeId node_id);
  };

 public:
  SimNode(State& its_state, core::cluster::NodeId its_id) : state(its_state), id(its_id) {
    scheduler.clock().current_time = state.now;
  }

  void start(const NodeOptions& options);

  void kill() override;
  void lose_links() override { hang_up(nullptr); }
  void make_leader() override { state.leader = this; }
  Status forget_disk(const std::string& place) override { return node->forget_disk(place); }
  std::size_t parts_in_pool() override { return measure().entries; }
  [[nodiscard]] bool is_pool_mapped() const override { return !pool.expired(); }
  std::string leaks() override;
  Backlog backlog() override;
  [[nodiscard]] std::size_t open_streams() const override { return state.streams.streams_of(id); }
  std::unique_ptr<core::link::Stream> open_stream_to(const Node& other) override;

  [[nodiscard]] std::string address() const { return std::to_string(id >> 40U); }
  [[nodiscard]] bool runs() const {
    return state.dying != nullptr ? state.dying == this : !is_frozen;
  }

  /// Closes this end of its links to that node, or to all.
  void hang_up(const caf::node_id* other);

  void close(State::End& end);

  template <class Move>
  bool attempt(Move move) {
    return around_move ? around_move(move) : move();
  }

  bool step();

  State& state;
  const core::cluster::NodeId id;
  SystemConfig config{id};
  caf::actor_system system = start_system(config);
  caf::scheduler::test_coordinator& scheduler =
      static_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  caf::io::network::test_multiplexer& multiplexer =
      static_cast<caf::io::network::test_multiplexer&>(system.middleman().backend());
  std::vector<SimDisk*> disks;
  std::shared_ptr<core::link::Streams> streams;
  bool loses_elections = false;
  detail::Node* node = nullptr;
  /// Null once its network has stopped.
  caf::strong_actor_ptr published;
  std::weak_ptr<core::PoolMemory> pool;
  /// The function is empty once its network has stopped. Mappings may outlive this node.
  std::shared_ptr<std::function<void(std::uint64_t, bool)>> mapping_changed =
      std::make_shared<std::function<void(std::uint64_t, bool)>>();
  /// As the mailbox of a broker that has stopped may keep it.
  caf::strong_actor_ptr remembered;

 private:
  static caf::actor_system start_system(SystemConfig& its_config);
  core::cluster::RecordDevices record_devices();
  core::PoolUsage measure();
};

}  // namespace kvactor::test
