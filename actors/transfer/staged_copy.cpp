#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

/// Copies between the caller's buffers and the order's staging. Whatever fills or empties that, and
/// cannot be cancelled, never sees the buffers.
class StagedCopy final : public Transfer {
 public:
  StagedCopy(caf::actor_config& config, Order order, core::GpuEvents after)
      : Transfer(config, std::move(order), std::move(after)) {}

 private:
  void run_batch() override {
    const std::uint64_t block_bytes = order_.selection->block_bytes();
    core::Grant grant{unsettled_, {}, {}, true};
    for (const core::Item& item : unsettled_) {
      grant.places.push_back({grant.extents.size(), static_cast<std::uint32_t>(block_bytes)});
      grant.extents.push_back(order_.staging.get() + item.block * block_bytes);
    }
    copy(grant, std::nullopt, {order_.staging});
  }

  void copied(const core::Grant& grant) override {
    for (const core::Item& item : grant.items) tally_.record(item.block, Code::ok);
    next_batch();
  }
};

}  // namespace

messages::TransferActor spawn_staged_copy(Order order, core::GpuEvents after) {
  caf::actor_system& system = *order.route->system;
  return system.spawn<StagedCopy>(std::move(order), std::move(after));
}

}  // namespace kvactor::actors
