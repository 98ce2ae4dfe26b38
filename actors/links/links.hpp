#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/base/send.hpp"
#include "core/observe/counters.hpp"
#include "messages/cluster.hpp"

// The actors of the direct links between hosts. Each is defined in the file of its name.
//
//     the node that asks                          the node with the pool
//     borrower or sink -> link pool: TakeLink     link pool: accepts a stream
//            '-> link ======== one stream ======== link server -> lender, grantor

namespace kvactor::actors {

/// What the links of one node share.
struct LinkSetup {
  std::shared_ptr<core::link::Streams> streams;
  std::shared_ptr<core::Copier> copier;
  std::shared_ptr<core::Counters> counters;
  std::shared_ptr<core::PoolMemory> memory;
  messages::StorageActor storage;
  /// `timeouts.peer`.
  Duration timeout{};
  std::function<void(const std::string&)> warn;
  core::cluster::HostId host = 0;
};

/// One end of one link.
struct LinkEnd {
  std::shared_ptr<const LinkSetup> setup;
  messages::LinkPoolActor pool;
  std::uint64_t id = 0;
  std::unique_ptr<core::link::Stream> stream;
};

messages::LinkPoolActor spawn_link_pool(caf::actor_system& system, LinkSetup setup);
messages::LinkActor spawn_link(caf::actor_system& system, LinkEnd end);
messages::LinkServerActor spawn_link_server(caf::actor_system& system, LinkEnd end,
                                            messages::ServeLinks servers);

/// A claim on a link, which goes back to the pool when this is destroyed. It is made before the
/// pool is asked. Unless its request is over by then, the pool closes the link.
class LinkLease {
 public:
  LinkLease(messages::LinkPoolActor pool, core::cluster::Profile node, std::uint64_t ticket)
      : pool_(std::move(pool)), node_(std::move(node)), ticket_(ticket) {}
  LinkLease(const LinkLease&) = delete;
  LinkLease& operator=(const LinkLease&) = delete;
  ~LinkLease() {
    send_from_destructor([this] {
      tell(pool_, messages::ReturnLink{node_.id, ticket_, is_idle_});
    });
  }

  [[nodiscard]] messages::TakeLink request(core::Direction direction) const {
    return {node_, ticket_, direction == core::Direction::save};
  }
  /// Says whether the link is between requests, so that nothing more will arrive on it.
  void set_idle(bool is_idle) { is_idle_ = is_idle; }

 private:
  const messages::LinkPoolActor pool_;
  const core::cluster::Profile node_;
  const std::uint64_t ticket_;
  bool is_idle_ = true;
};

}  // namespace kvactor::actors
