#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "actors/transfer/peer_transfer.hpp"
#include "core/load/direct_load.hpp"

namespace kvactor::actors {

/// If GDS is enabled and a load's buffers are on one GPU, the blocks that only the disk has go
/// through that GPU's staging. The others go first, through the pool: they are the head of a chain,
/// and are quick. All that the direct step leaves unsettled, for whatever reason, goes through the
/// pool too.
class DirectTransfer : public PeerTransfer {
 protected:
  using PeerTransfer::PeerTransfer;

  /// What `run_batch` and `copied` are to a transfer.
  virtual void run_batch_through_pool() = 0;
  virtual void copied_from_pool(const core::Grant& grant) = 0;
  /// What `next_batch` is to a transfer.
  void ended_through_pool();
  void ending() override;

 private:
  void run_batch() final;
  void copied(const core::Grant& grant) final;

  void defer(std::span<const core::Item> direct);
  void advance();
  void confirm(core::DirectLoad::Loaded loaded);
  void settle(std::span<const core::Item> items, std::span<const Code> codes);
  void leave_to_pool();

  std::optional<core::DirectLoad> load_;
  messages::DirectQueueActor queue_;
  /// Names this batch's windows.
  std::uint64_t id_ = 0;
  std::size_t confirming_ = 0;
};

}  // namespace kvactor::actors
