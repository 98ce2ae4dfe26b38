#pragma once

#include <vector>

#include "actors/transfer/transfer.hpp"

namespace kvactor::messages {
struct Borrowed;
}

namespace kvactor::actors {

/// The last step of a load's batch: in a cluster, what this node does not have comes from the
/// others, through a borrower.
class PeerTransfer : public Transfer {
 protected:
  using Transfer::Transfer;

  /// This node does not have the item's block whole.
  void lacks(const core::Item& item);
  /// What `next_batch` is to a transfer.
  void end_batch();

  /// While this holds, what is copied is the borrower's, and `borrow_next` follows each copy.
  [[nodiscard]] bool is_borrowing() const { return borrower_ != nullptr; }
  void borrow_next();
  void ending() override { end_borrowing(); }

 private:
  void take(messages::Borrowed& next);
  void end_borrowing();

  caf::strong_actor_ptr borrower_;
  std::vector<core::Item> borrowed_;
};

}  // namespace kvactor::actors
