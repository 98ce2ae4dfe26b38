#pragma once

#include <functional>
#include <memory>
#include <string>

#include <caf/actor_control_block.hpp>
#include <caf/node_id.hpp>

#include "core/cluster/devices.hpp"
#include "core/cluster/node.hpp"
#include "core/shared_index/neighbours.hpp"

namespace kvactor::actors {

/// How a node finds and reaches others. One actor calls it, and no call blocks. Each `then` runs at
/// most once, on any thread, and within a bounded time unless `stop` comes first.
class Network {
 public:
  template <class T>
  using Then = std::function<void(Result<T>)>;

  virtual ~Network() = default;

  /// The actor that a node gets when it connects to this one. It is called first, and once.
  virtual void publish(caf::strong_actor_ptr actor) = 0;

  /// See `Election`. There is one of these at a time.
  virtual void elect(core::cluster::Stance stance, Then<core::cluster::Leadership> then) = 0;
  /// Gives the actor that the node at this address has published. It fails with `unreachable` or
  /// `bad_credential`, and a message that names the address and the cause.
  virtual void connect(const std::string& address, Then<caf::strong_actor_ptr> then) = 0;
  /// Closes every link to that node at once, whether or not it answers.
  virtual void disconnect(const caf::node_id& node) = 0;

  /// Maps the pool of a node on this host, and its index read-only. Both stay mapped if their owner
  /// dies.
  virtual void map_pool(core::cluster::NodeId node, bool is_writable,
                        Then<core::shared_index::MappedPool> then) = 0;
  /// Reports each mapping of this node's pool before its process can use it. Reports it as closed
  /// once that process can no longer write through it, because it has unmapped the pool or has
  /// died. No timeout closes a mapping. It is called once, before the first `elect`.
  virtual void watch_mappings(std::function<void(std::uint64_t mapping, bool is_open)> changed) = 0;

  /// Gives the lead up, closes every socket, ends its actors, and lets go of every actor handle and
  /// of the pool. It is called last, and once.
  virtual void stop() = 0;
};

}  // namespace kvactor::actors
