#pragma once

#include <memory>
#include <utility>

#include "actors/cluster/hand_back.hpp"

// What a borrower holds of a loan from its own host.

namespace kvactor::actors {

inline pb::Return return_of(const pb::Context& lender, std::uint64_t loan) {
  auto request = messages::make<pb::Return>(lender);
  request.set_loan(loan);
  return request;
}

/// Returns a loan that may be firm, at the latest when it is destroyed. The lender waits for that
/// without a limit, so every copy from the loan's slots holds this.
class FirmReturn {
 public:
  FirmReturn(const TransferRequest& request, messages::Remap mapping, std::uint64_t loan)
      : keep_alive_(request.keep_alive),
        cluster_(*request.route->cluster),
        mapping_(mapping),
        loan_(loan) {}
  FirmReturn(const FirmReturn&) = delete;
  FirmReturn& operator=(const FirmReturn&) = delete;
  ~FirmReturn() {
    hand_back_from_destructor(cluster_, [this] { send(); });
  }

  /// Requires that no copy reads the loan's slots any more.
  void send() {
    if (!keep_alive_) return;
    pb::Return request = return_of(cluster_.to_node({}, mapping_.node), loan_);
    request.set_may_have_ended(true);
    hand_back(cluster_, std::move(request), mapping_, keep_alive_);
    dismiss();
  }
  /// The loan is not firm, or the lender has said that it has ended.
  void dismiss() { keep_alive_ = nullptr; }

 private:
  /// Null once nothing is left to send.
  core::KeepAlive keep_alive_;
  const ClusterRoute& cluster_;
  const messages::Remap mapping_;
  const std::uint64_t loan_;
};

/// Slots in a neighbour's pool. This keeps the pool mapped, but cannot keep its owner from reusing
/// them once the loan has ended. Only a firm loan, which has a `firm_return`, outlasts every copy.
class NeighbourSlots final : public core::Lease {
 public:
  NeighbourSlots(std::shared_ptr<core::PoolMemory> pool, core::cluster::SlotAddresses slots,
                 std::shared_ptr<FirmReturn> firm_return)
      : pool_(std::move(pool)), slots_(std::move(slots)), firm_return_(std::move(firm_return)) {}

  [[nodiscard]] bool is_revocable() const override { return !firm_return_; }
  [[nodiscard]] bool is_intact() const override { return slots_.is_intact(pool_->bytes()); }

 private:
  const std::shared_ptr<core::PoolMemory> pool_;
  const core::cluster::SlotAddresses slots_;
  const std::shared_ptr<FirmReturn> firm_return_;
};

}  // namespace kvactor::actors
