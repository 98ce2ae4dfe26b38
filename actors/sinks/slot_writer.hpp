#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {

/// A save's session outlasts its deadline by this much, so that a late save ends as a timeout.
inline constexpr Duration session_grace = std::chrono::seconds(1);

/// Asks the session of a write, on whichever node it is, which of these items are its to write.
void claim_in_session(Transfer& transfer, std::span<const core::Item> items,
                      std::function<void(const pb::Claimed&)> then);

/// Settles the items whose code is not `ok`, and returns the others.
std::vector<core::Item> settle_unwanted(core::Assignment& assignment,
                                        std::span<const core::Item> items,
                                        std::span<const Code> codes);

/// Writes into this node's own pool. It reserves an assignment's parts in a
/// write session, so that no other writer stores them too. Then it offers fresh slots for them, a
/// window at a time. It holds no slots while it waits for more.
///
/// A write uses the caller's session. A save gets one of its own, which ends with this object.
class SlotWriter {
 public:
  /// With `keeps_slots`, filled slots stay here until the caller finishes its session.
  SlotWriter(Transfer& transfer, core::Assignment& assignment, bool keeps_slots);
  SlotWriter(const SlotWriter&) = delete;
  SlotWriter& operator=(const SlotWriter&) = delete;
  ~SlotWriter();

  void start();

  /// The lease on the window that has just been filled, for the sink to hand on.
  std::shared_ptr<PoolLease> take_lease() { return std::move(lease_); }
  /// The message that tells the session of a filled window. It lacks the lease.
  [[nodiscard]] pb::Filled describe(const core::Grant& window) const;
  /// Takes the session's answer to that, and goes on to the next window.
  void committed(const pb::Codes& answer);

 private:
  void reserved(Code failure, const std::vector<Code>& codes);
  void next_window();

  Transfer& transfer_;
  core::Assignment& assignment_;
  const bool keeps_slots_;
  const core::OperationId claimant_;
  /// 0 if the session is the caller's.
  core::WriteId own_session_ = 0;
  core::Time session_expiry_;
  /// Reserved for this writer, and not yet committed.
  std::vector<core::Item> unwritten_;
  std::uint64_t filled_items_ = 0;
  std::shared_ptr<PoolLease> lease_;
};

}  // namespace kvactor::actors
