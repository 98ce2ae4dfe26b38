#pragma once

#include <memory>
#include <span>
#include <utility>

#include "actors/base/pool_lease.hpp"
#include "actors/cluster/member.hpp"
#include "core/cluster/parcels.hpp"

namespace kvactor::actors {

/// Asks for slots in this node's pool, for bytes that come from another node to land in. They count
/// against the share of write sessions, so that a sender that stalls leaves saves theirs.
inline messages::Allocate landing_request(const PoolLease& landing, const pb::Context& context,
                                          core::CacheId cache, std::span<const core::Item> items,
                                          core::OperationId claimant = 0) {
  const core::LeaseId lease = landing.id();
  return {context,
          {lease, cache, claimant != 0 ? claimant : lease, true, {items.begin(), items.end()}}};
}

/// Has the items of a loan from `first_item` on shipped into a landing's slots.
inline messages::Receive receive_into(std::shared_ptr<PoolLease> landing, const core::Grant& grant,
                                      const messages::SharedCache& cache, const pb::Context& lender,
                                      std::uint64_t loan, std::size_t first_item) {
  auto ship = messages::make<pb::Ship>(lender);
  ship.set_loan(loan);
  ship.set_first_item(static_cast<std::uint32_t>(first_item));
  ship.set_item_count(static_cast<std::uint32_t>(grant.items.size()));
  return {std::move(ship),
          core::cluster::parcels_of(grant, 0, grant.items.size(), cache.part_bytes),
          std::move(landing)};
}

inline pb::Return return_of(const pb::Context& lender, std::uint64_t loan) {
  auto request = messages::make<pb::Return>(lender);
  request.set_loan(loan);
  return request;
}

}  // namespace kvactor::actors
