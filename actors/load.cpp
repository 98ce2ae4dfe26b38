#include "actors/transfer.hpp"

namespace kvactor::actors {
namespace {

/// For each batch: pin what storage has, copy it layer by layer, and let go.
class LoadTransfer final : public Transfer {
 public:
  LoadTransfer(caf::actor_config& config, Order order, core::GpuEvents after)
      : Transfer(config, std::move(order), std::move(after)) {}

 private:
  void run_batch() override {
    lease_ = order_.client->fresh_id();
    ask<messages::Leased>(
        route().storage,
        messages::Pin{request_context(), lease_, route().cache, order_.epoch, unsettled_},
        [this](messages::Leased& leased) {
          if (!stopped_by(leased.code)) pinned(leased.grant);
        });
  }

  void pinned(const core::Grant& grant) {
    auto found = grant.items.begin();
    for (const core::Item& item : unsettled_) {
      if (found != grant.items.end() && found->block == item.block) {
        ++found;
      } else {
        tally_.record(item.block, Code::miss);
      }
    }
    unsettled_ = grant.items;
    if (unsettled_.empty()) {
      lease_ = 0;
      next_batch();
    } else {
      // A layer is in place only when it is for every block.
      copy(grant, is_last_batch() ? std::optional(tally_.first_failure()) : std::nullopt);
    }
  }

  /// A block counts as loaded only if it is still the cache's once it has been copied.
  void copied(const core::Grant& /*grant*/) override {
    auto release = messages::make<pb::Release>(request_context());
    release.set_lease(std::exchange(lease_, 0));
    ask(route().storage, std::move(release), [this](pb::Outcome& released) {
      if (const Status status = messages::status_of(released); !status) {
        finish(status.code());
        return;
      }
      tally_.record(unsettled_, messages::codes_of(released));
      next_batch();
    });
  }
};

}  // namespace

messages::TransferActor spawn_load(Order order, core::GpuEvents after) {
  caf::actor_system& system = *order.route->system;
  return system.spawn<LoadTransfer>(std::move(order), std::move(after));
}

}  // namespace kvactor::actors
