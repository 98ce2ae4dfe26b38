#include "actors/sources/sources.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

/// A prefetch has no use for layers.
std::vector<std::uint32_t> part_layers_of(const TransferRequest& request) {
  std::vector<std::uint32_t> layers;
  if (!request.buffers) return layers;
  for (const Part& part : request.selection->shape().spec().parts) layers.push_back(part.layers);
  return layers;
}

bool lacks_last_layers(const core::Grant& grant) {
  return grant.layers.end != core::Layers::no_end;
}

/// Has the storage actor fetch blocks from the disk into the pool, and offers them as they arrive.
///
/// The fetch begins at once and reads ahead, also while an earlier source is being copied from. But
/// the next piece is collected only when the load holds no other, so that a load which is larger
/// than the pool never waits for room that it holds itself.
///
/// A fetch that goes by layers first gives pieces with some layers of all its blocks. Those settle
/// nothing.
class DiskSource final : public core::Source {
 public:
  DiskSource(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer), assignment_(assignment), fetch_(transfer.new_pool_lease()) {
    const TransferRequest& request = transfer_.request();
    transfer_.ask(storage(),
                  messages::Fetch{transfer_.request_context(), fetch_->id(), request.route->cache,
                                  request.epoch, assignment_.items(), request.may_wait,
                                  part_layers_of(request)},
                  [this](messages::Fetching& fetching) {
                    if (fetching.code != Code::ok) return assignment_.fail(fetching.code);
                    assignment_.keep_only(fetching.items);
                    fetching_ = std::move(fetching.items);
                    if (is_started_ || fetching_->empty()) collect();
                  });
  }

  void start() override {
    is_started_ = true;
    if (fetching_) collect();
  }

  /// The answer to the release says which blocks were removed while they were being copied.
  void copied(core::Piece piece) override {
    transfer_.ask(storage(), messages::release_of(lease_->detach(), transfer_.request_context()),
                  [this, grant = std::move(piece.grant)](pb::Codes& released) {
                    const Code code = messages::status_of(released).code();
                    if (code != Code::ok) return assignment_.fail(code);
                    if (!lacks_last_layers(grant))
                      assignment_.settle(grant.items, messages::codes_of(released));
                    collect();
                  });
  }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->disk_hits;
  }

 private:
  [[nodiscard]] const messages::StorageActor& storage() const { return transfer_.route().storage; }

  void collect() {
    if (collected_ == fetching_->size()) {
      // A fetch ends by itself with its last delivery.
      fetch_->detach();
      return assignment_.done();
    }
    lease_ = transfer_.new_pool_lease();
    transfer_.ask(storage(),
                  messages::Collect{transfer_.request_context(), fetch_->id(), lease_->id()},
                  [this](messages::Leased& delivery) { take(delivery); });
  }

  void take(messages::Leased& delivery) {
    if (delivery.code != Code::ok) return assignment_.fail(delivery.code);
    for (const Code& code : delivery.fetched) {
      const core::Item& item = (*fetching_)[collected_++];
      if (code != Code::ok) assignment_.settle({&item, 1}, {&code, 1});
    }
    if (delivery.grant.items.empty()) {
      lease_->detach();
      return collect();
    }
    const bool is_last = collected_ == fetching_->size() || lacks_last_layers(delivery.grant);
    assignment_.offer({std::move(delivery.grant), lease_, is_last});
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  /// Stands for the whole fetch, which ends early if this is destroyed before it is detached.
  const std::shared_ptr<PoolLease> fetch_;
  /// The items that the fetch will deliver, once storage has said which.
  std::optional<std::vector<core::Item>> fetching_;
  /// How many of those it has delivered so far.
  std::size_t collected_ = 0;
  bool is_started_ = false;
  /// For the piece that is being collected or copied.
  std::shared_ptr<PoolLease> lease_;
};

}  // namespace

std::unique_ptr<core::Source> disk_source(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<DiskSource>(transfer, assignment);
}

}  // namespace kvactor::actors
