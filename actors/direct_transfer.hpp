#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "actors/transfer.hpp"
#include "core/direct_load.hpp"

namespace kvactor::actors {

/// The first step of each batch of a load, if GDS is enabled and the buffers are on one GPU: the
/// blocks that only the disk has go through that GPU's staging. All that this leaves unsettled, for
/// whatever reason, then goes through the pool.
class DirectTransfer : public Transfer {
 protected:
  using Transfer::Transfer;

  /// What `run_batch` and `copied` are to a transfer.
  virtual void run_batch_through_pool() = 0;
  virtual void copied_from_pool(const core::Grant& grant) = 0;
  void ending() override;

 private:
  void run_batch() final;
  void copied(const core::Grant& grant) final;

  void advance();
  void confirm(core::DirectLoad::Loaded loaded);
  void settle(std::span<const core::Item> items, std::span<const Code> codes);
  void leave_to_pool();

  std::optional<core::DirectLoad> load_;
  messages::DirectQueueActor queue_;
  /// Names this batch's windows.
  std::uint64_t id_ = 0;
};

}  // namespace kvactor::actors
