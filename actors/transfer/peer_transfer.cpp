#include "actors/transfer/peer_transfer.hpp"

#include <algorithm>

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

void PeerTransfer::lacks(const core::Item& item) {
  if (route().cluster && route().counters->has_leader) {
    absent_.push_back(item);
  } else {
    tally_.record(item.block, Code::miss);
  }
}

void PeerTransfer::end_batch() {
  if (absent_.empty()) {
    next_batch();
  } else if (!stopped_by(Code::ok)) {
    std::ranges::sort(absent_, {}, core::position);
    unsettled_ = borrowed_ = std::exchange(absent_, {});
    borrower_ = caf::actor_cast<caf::strong_actor_ptr>(spawn_borrower(order_, borrowed_));
    borrow_next();
  }
}

void PeerTransfer::borrow_next() {
  ask<messages::Borrowed>(caf::actor_cast<messages::BorrowerActor>(borrower_), messages::Next{},
                          [this](messages::Borrowed& next) { take(next); });
}

void PeerTransfer::take(messages::Borrowed& next) {
  tally_.record(next.settled, next.codes);
  std::ranges::sort(next.settled, {}, core::position);
  std::erase_if(unsettled_, [&](const core::Item& item) {
    return std::ranges::binary_search(next.settled, core::position(item), {}, core::position);
  });
  if (!next.has_more && unsettled_.empty()) {
    end_borrowing();
    next_batch();
  } else if (stopped_by(next.has_more ? Code::ok : Code::internal_error)) {
    return;
  } else if (next.grant.items.empty()) {
    borrow_next();
  } else {
    const bool is_last = next.is_last && is_last_batch();
    copy(next.grant, is_last ? std::optional(tally_.first_failure()) : std::nullopt,
         {std::move(next.memory)}, std::move(next.is_intact));
  }
}

void PeerTransfer::end_borrowing() {
  if (!borrower_) return;
  caf::anon_send_exit(caf::actor_cast<caf::actor>(std::exchange(borrower_, nullptr)),
                      caf::exit_reason::user_shutdown);
  std::uint64_t hits = 0;
  for (std::size_t i = 0; i < borrowed_.size(); i = core::block_end(borrowed_, i)) {
    hits += tally_.codes()[borrowed_[i].block] == Code::ok ? 1 : 0;
  }
  if (order_.buffers) route().counters->peer_hits.add(hits);
}

}  // namespace kvactor::actors
