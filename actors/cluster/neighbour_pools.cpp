#include "actors/cluster/neighbour_pools.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::MappedPool;

/// A pool's last user may be on the thread of the links, which must not stall. So another thread
/// unpins and unmaps it.
std::shared_ptr<core::PoolMemory> unmapped_apart(const Member& member,
                                                 std::shared_ptr<core::PoolMemory> pool) {
  std::shared_ptr<core::Gpus> gpus = member.gpus.lock();
  if (gpus) pool = gpus->add_neighbour(std::move(pool), core::Pinning::on_first_use);
  core::PoolMemory* const memory = pool.get();
  // The members are in this order so that `busy` outlasts the pool.
  struct Held {
    std::shared_ptr<void> busy;
    /// The last owner of the GPUs unpins pools too, which may take as long.
    std::shared_ptr<core::Gpus> gpus;
    std::shared_ptr<core::PoolMemory> pool;
  };
  return {
      memory, [address = member.unmapper.address(),
               held = std::make_shared<Held>(Held{member.busy.lock(), std::move(gpus),
                                                  std::move(pool)})](core::PoolMemory*) mutable {
        tell(caf::actor_cast<messages::WorkerActor>(address), messages::Discard{std::move(held)});
      }};
}

}  // namespace

void NeighbourPools::apply_roster(const pb::Roster& roster) {
  if (member_->is_admin_client || uplink_.state() != messages::Linked::State::joined) return;
  for (const pb::Roster::Pool& pool : roster.pools()) {
    const pb::Contact& node = pool.node();
    if (node.host() == member_->profile.host && node.node() != member_->profile.id) {
      begin_mapping(node.node());
    }
  }
}

NeighbourPools::Neighbour& NeighbourPools::begin_mapping(NodeId node) {
  const auto [found, is_new] = neighbours_.try_emplace(node);
  if (is_new) {
    uplink_.network().map_pool(node, !member_->has_pool(),
                               [self = actor_.handle(), node](Result<MappedPool> pool) {
                                 tell(self, messages::PoolMapped{node, std::move(pool)});
                               });
  }
  return found->second;
}

void NeighbourPools::map(NodeId node, const Reply<messages::Mapped>& answer) {
  if (node == member_->profile.id) return answer({{node, member_->memory}});
  if (uplink_.state() != messages::Linked::State::joined) return answer({});
  Neighbour& neighbour = begin_mapping(node);
  neighbour.pool.memory ? answer({neighbour.pool}) : neighbour.waiting.push_back(answer);
}

void NeighbourPools::mapped(NodeId node, Result<MappedPool> pool) {
  const auto found = neighbours_.find(node);
  if (found == neighbours_.end() || found->second.pool.memory) return;
  const auto waiting = std::exchange(found->second.waiting, {});
  if (pool) {
    pool->memory = unmapped_apart(*member_, std::move(pool->memory));
    found->second.pool = *pool;
    publish();
  } else {
    neighbours_.erase(found);
  }
  // A node that no roster lists is either about to be listed, or has already gone. In the second
  // case no later roster tells of it.
  if (pool && !uplink_.is_present(node)) {
    tell_at(actor_.now() + member_->timeout, actor_.handle(), messages::UnmapIfAbsent{node});
  }
  for (const auto& answer : waiting) answer({*pool});
}

void NeighbourPools::remap(NodeId node, std::uint64_t mapping) {
  const auto found = neighbours_.find(node);
  if (found == neighbours_.end() || found->second.pool.mapping != mapping) return;
  drop(node);
  if (uplink_.is_present(node) && uplink_.state() == messages::Linked::State::joined) {
    begin_mapping(node);
  }
}

void NeighbourPools::drop(NodeId node) {
  if (neighbours_.erase(node) != 0) publish();
}

void NeighbourPools::drop_all() {
  neighbours_.clear();
  publish();
}

void NeighbourPools::stop() {
  if (!member_) return;
  drop_all();
  member_ = nullptr;
}

void NeighbourPools::publish() const {
  auto pools = std::make_shared<std::vector<MappedPool>>();
  for (const auto& [node, neighbour] : neighbours_) {
    if (neighbour.pool.memory) pools->push_back(neighbour.pool);
  }
  member_->neighbours->set_pools(std::move(pools));
}

}  // namespace kvactor::actors
