#include "actors/transfer.hpp"

namespace kvactor::actors {
namespace {

/// For each batch: pin what storage has, copy it layer by layer, and let go.
class LoadTransfer final : public Transfer {
 public:
  LoadTransfer(caf::actor_config& config, Order order) : Transfer(config, std::move(order)) {}

 private:
  void run_batch() override {
    lease_ = order_.client->fresh_id();
    ask<messages::Leased>(
        route().storage,
        messages::Pin{request_context(), lease_, route().cache, order_.epoch, unsettled_},
        [this](messages::Leased& leased) {
          if (!stopped_by(leased.code)) pinned(std::move(leased.grant));
        });
  }

  void pinned(core::Grant grant) {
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
    } else if (is_last_batch()) {
      copy(std::move(grant),
           [client = order_.client, so_far = tally_.first_failure()](std::uint32_t layers) {
             client->announce_layers(layers, so_far);
           });
    } else {
      // A layer is in place only when it is for every block.
      copy(std::move(grant), [](std::uint32_t /*layers*/) {});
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

messages::TransferActor spawn_load(Order order) {
  caf::actor_system& system = *order.route->system;
  return system.spawn<LoadTransfer>(std::move(order));
}

}  // namespace kvactor::actors
