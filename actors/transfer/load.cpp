#include <algorithm>

#include "actors/transfer/direct_transfer.hpp"

namespace kvactor::actors {
namespace {

/// For each batch: pin what is in the pool, copy it layer by layer, and let go. Then the same for
/// what is on disk, as much at a time as has arrived. A prefetch leaves out the copying.
class LoadTransfer final : public DirectTransfer {
 public:
  LoadTransfer(caf::actor_config& config, Order order, core::GpuEvents after)
      : DirectTransfer(config, std::move(order), std::move(after)),
        prefetch_room_bytes_(route().pool_bytes / 2) {}

 private:
  [[nodiscard]] bool is_prefetch() const { return !order_.buffers; }

  void run_batch_through_pool() override {
    if (is_prefetch()) keep_what_fits();
    lease_ = order_.client->fresh_id();
    if (route().has_disk) fetch_ = order_.client->fresh_id();
    ask<messages::Leased>(route().storage,
                          messages::Pin{request_context(), lease_, route().cache, order_.epoch,
                                        unsettled_, fetch_, order_.may_wait},
                          [this](messages::Leased& leased) {
                            if (!stopped_by(leased.code)) pinned(leased);
                          });
  }

  /// More would only evict its own first blocks.
  void keep_what_fits() {
    const std::vector<Part>& parts = order_.selection->shape().spec().parts;
    std::size_t first = 0;
    for (; first < unsettled_.size() && prefetch_room_bytes_ != 0;) {
      for (const std::size_t end = core::block_end(unsettled_, first); first < end; ++first) {
        prefetch_room_bytes_ -=
            std::min(prefetch_room_bytes_, parts[unsettled_[first].part].size_bytes);
      }
    }
    for (const core::Item& item : std::span(unsettled_).subspan(first)) {
      tally_.record(item.block, Code::no_space);
    }
    unsettled_.resize(first);
  }

  /// From here on, `unsettled_` has the leased items and then those that are being fetched.
  void pinned(const messages::Leased& leased) {
    auto found = leased.grant.items.begin();
    auto fetching = leased.fetching.begin();
    for (const core::Item& item : unsettled_) {
      if (found != leased.grant.items.end() && found->block == item.block) {
        ++found;
      } else if (fetching != leased.fetching.end() && fetching->block == item.block) {
        ++fetching;
      } else {
        lacks(item);
      }
    }
    unsettled_ = leased.grant.items;
    unsettled_.insert(unsettled_.end(), leased.fetching.begin(), leased.fetching.end());
    hits_ = &route().counters->memory_hits;
    use(leased.grant);
  }

  void collect() {
    if (unsettled_.empty()) {
      fetch_ = 0;
      ended_through_pool();
      return;
    }
    lease_ = order_.client->fresh_id();
    ask<messages::Leased>(route().storage, messages::Collect{request_context(), fetch_, lease_},
                          [this](messages::Leased& leased) {
                            if (!stopped_by(leased.code)) collected(leased);
                          });
  }

  void collected(const messages::Leased& leased) {
    for (std::size_t i = 0; i < leased.fetched.size(); ++i) {
      if (leased.fetched[i] != Code::ok) tally_.record(unsettled_[i].block, leased.fetched[i]);
    }
    const auto failed = std::ssize(leased.fetched) - std::ssize(leased.grant.items);
    unsettled_.erase(unsettled_.begin(), unsettled_.begin() + failed);
    std::ranges::copy(leased.grant.items, unsettled_.begin());
    hits_ = &route().counters->disk_hits;
    use(leased.grant);
  }

  void use(const core::Grant& grant) {
    if (grant.items.empty()) {
      lease_ = 0;
      collect();
    } else if (is_prefetch()) {
      copied_from_pool(grant);
    } else {
      // A layer is in place only when it is for every block.
      const bool is_last = is_last_batch() && deferred_.empty() && absent_.empty() &&
                           grant.items.size() == unsettled_.size();
      copy(grant, is_last ? std::optional(tally_.first_failure()) : std::nullopt);
    }
  }

  /// A block counts as loaded only if it is still the cache's once it has been copied.
  void copied_from_pool(const core::Grant& /*grant*/) override {
    ask(route().storage, messages::release_of(std::exchange(lease_, 0), request_context()),
        [this](pb::Outcome& released) {
          if (const Status status = messages::status_of(released); !status) {
            finish(status.code());
            return;
          }
          settle(messages::codes_of(released));
          collect();
        });
  }

  void settle(const std::vector<Code>& codes) {
    const auto items = std::span(unsettled_).first(codes.size());
    tally_.record(items, codes);
    std::uint64_t loaded = 0;
    for (std::size_t first = 0; first < items.size(); first = core::block_end(items, first)) {
      loaded += tally_.codes()[items[first].block] == Code::ok ? 1 : 0;
    }
    if (!is_prefetch()) hits_->add(loaded);
    unsettled_.erase(unsettled_.begin(), unsettled_.begin() + std::ssize(codes));
  }

  void ending() override {
    DirectTransfer::ending();
    if (fetch_ != 0)
      caf::anon_send(route().storage, messages::release_of(fetch_, request_context()));
  }

  /// What storage may be fetching for this batch, or 0.
  core::LeaseId fetch_ = 0;
  /// For the tier that the leased blocks came from.
  core::Counter* hits_ = nullptr;
  std::uint64_t prefetch_room_bytes_;
};

}  // namespace

messages::TransferActor spawn_load(Order order, core::GpuEvents after) {
  caf::actor_system& system = *order.route->system;
  return system.spawn<LoadTransfer>(std::move(order), std::move(after));
}

}  // namespace kvactor::actors
