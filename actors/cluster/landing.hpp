#pragma once

#include <memory>
#include <span>
#include <utility>

#include <caf/send.hpp>

#include "actors/cluster/member.hpp"
#include "core/cluster/parcels.hpp"

namespace kvactor::actors {

/// Slots in this node's pool for bytes that come from another. Whatever may still touch them holds
/// it, and the last to let go gives them back, or ends the wait for them.
class Landing {
 public:
  explicit Landing(const Member& member) : storage_(member.storage), lease_(member.fresh_id()) {}
  Landing(const Landing&) = delete;
  Landing& operator=(const Landing&) = delete;
  ~Landing() {
    if (lease_ != 0) caf::anon_send(storage_, messages::release_of(lease_));
  }

  /// Landings have the share of write sessions, so that a sender that stalls leaves saves theirs.
  [[nodiscard]] messages::Allocate request(const pb::Context& context, core::CacheId cache,
                                           std::span<const core::Item> items,
                                           core::OperationId claimant = 0) const {
    return {context,
            {lease_, cache, claimant != 0 ? claimant : lease_, true, {items.begin(), items.end()}}};
  }

  /// To a session, once the slots are filled.
  core::LeaseId hand_over() { return std::exchange(lease_, 0); }

 private:
  messages::StorageActor storage_;
  core::LeaseId lease_;
};

/// Has the items of a loan from `first_item` on shipped into a landing's slots.
inline messages::Receive receive_into(std::shared_ptr<Landing> landing, const core::Grant& grant,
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
