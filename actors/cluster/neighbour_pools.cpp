#include "actors/cluster/neighbour_pools.hpp"

#include <algorithm>

namespace kvactor::actors {
namespace {

using core::shared_index::MappedPool;

/// A pool's last user may be on the thread of the links, which must not stall. So another thread
/// unpins and unmaps it.
std::shared_ptr<core::PoolMemory> unmapped_apart(const Member& member,
                                                 std::shared_ptr<core::PoolMemory> pool,
                                                 core::Pinning pinning) {
  std::shared_ptr<core::Gpus> gpus = member.gpus.lock();
  if (gpus) pool = gpus->add_neighbour(std::move(pool), pinning);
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
        send_from_destructor([&] {
          tell(caf::actor_cast<messages::WorkerActor>(address), messages::Discard{std::move(held)});
        });
      }};
}

}  // namespace

void NeighbourPools::apply_roster(const pb::Roster& roster) {
  if (member_->is_admin_client || uplink_.state() != messages::Linked::State::joined) return;
  keepers_.clear();
  listed_.clear();
  for (const pb::Roster::Pool& pool : roster.pools()) {
    const pb::Contact& node = pool.node();
    if (pool.is_keeper()) keepers_.insert(node.node());
    if (node.host() == member_->profile.host && node.node() != member_->profile.id) {
      listed_.insert(node.node());
      begin_mapping(node.node());
    }
  }
  has_roster_ = true;
  answer_if_all_mapped();
}

void NeighbourPools::beat() {
  if (member_->neighbours->take_remapping_request()) {
    std::erase_if(neighbours_, [](const auto& each) { return each.second.pool.memory != nullptr; });
    publish();
  }
  for (const NodeId node : listed_) begin_mapping(node);
}

/// A node without a pool saves at keepers, and at other engines only if there is no keeper.
core::Pinning NeighbourPools::pinning_for(NodeId node) const {
  const bool is_much_used = keepers_.empty() ? !member_->has_pool() : keepers_.contains(node);
  return is_much_used ? core::Pinning::ahead : core::Pinning::on_first_use;
}

void NeighbourPools::await_all(const Reply<>& answer) {
  awaiting_all_.push_back(answer);
  answer_if_all_mapped();
}

void NeighbourPools::answer_if_all_mapped() {
  if (awaiting_all_.empty()) return;
  const auto is_mapped = [](const auto& each) { return each.second.pool.memory != nullptr; };
  const bool expects_more = !has_roster_ || !std::ranges::all_of(neighbours_, is_mapped);
  if (expects_more && uplink_.state() == messages::Linked::State::joined) return;
  for (const Reply<>& answer : std::exchange(awaiting_all_, {})) answer({});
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
    pool->memory = unmapped_apart(*member_, std::move(pool->memory), pinning_for(node));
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
  answer_if_all_mapped();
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
  answer_if_all_mapped();
}

void NeighbourPools::drop_all() {
  neighbours_.clear();
  listed_.clear();
  has_roster_ = false;
  publish();
  answer_if_all_mapped();
}

void NeighbourPools::stop() {
  if (!member_) return;
  awaiting_all_.clear();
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
