#include "actors/sources/sources.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

/// So many windows are being read or copied at once.
constexpr std::size_t windows_per_load = 4;

/// Has the store actor bring blocks into the pool, a few windows at a time, and offers each window
/// as it arrives. In a cluster the lender of a node with a store does this instead.
class StoreSource final : public core::Source {
 public:
  StoreSource(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer),
        assignment_(assignment),
        part_bytes_(transfer.request().selection->shape().part_bytes()) {}

  void start() override {
    deadline_ = messages::store_deadline(transfer_.now(), transfer_.request().deadline);
    go_on();
  }

  /// The answer to the release says which blocks were removed while they were being copied.
  void copied(core::Piece piece) override {
    const core::LeaseId lease = std::static_pointer_cast<PoolLease>(piece.lease)->detach();
    transfer_.ask(transfer_.route().storage,
                  messages::release_of(lease, transfer_.request_context()),
                  [this, items = std::move(piece.grant.items)](pb::Codes& released) {
                    const Code code = messages::status_of(released).code();
                    if (code != Code::ok) return assignment_.fail(code);
                    assignment_.settle(items, messages::codes_of(released));
                    --windows_;
                    go_on();
                  });
  }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->store_hits;
  }

 private:
  void go_on() {
    const Route& route = transfer_.route();
    const TransferRequest& request = transfer_.request();
    while (!unasked_.empty() && windows_ < windows_per_load && transfer_.now() < deadline_) {
      const auto window = unasked_.first(route.store.limits.window_of(unasked_, part_bytes_));
      unasked_ = unasked_.subspan(window.size());
      ++windows_;
      transfer_.ask(
          route.store.actor,
          messages::Restore{transfer_.request_context(),
                            route.cache,
                            request.epoch,
                            {window.begin(), window.end()},
                            deadline_,
                            request.may_wait},
          [this, window](const pb::Codes& restored) { pin(window, messages::codes_of(restored)); });
    }
    if (windows_ == 0) assignment_.done();
  }

  void pin(std::span<const core::Item> window, std::vector<Code> codes) {
    codes.resize(window.size(), Code::miss);
    const Route& route = transfer_.route();
    const std::shared_ptr<PoolLease> lease = transfer_.new_pool_lease();
    transfer_.ask(route.storage,
                  messages::Pin{transfer_.request_context(),
                                lease->id(),
                                route.cache,
                                transfer_.request().epoch,
                                {window.begin(), window.end()}},
                  [=, this](messages::Leased& pinned) {
                    if (pinned.code != Code::ok) return assignment_.fail(pinned.code);
                    settle_damaged(window, codes, pinned.grant.items);
                    if (!pinned.grant.items.empty()) {
                      return assignment_.offer({std::move(pinned.grant), lease});
                    }
                    lease->detach();
                    --windows_;
                    go_on();
                  });
  }

  void settle_damaged(std::span<const core::Item> window, std::span<const Code> codes,
                      std::span<const core::Item> pinned) {
    for (std::size_t first = 0, end = 0; first < window.size(); first = end) {
      end = core::block_end(window, first);
      if (std::ranges::binary_search(pinned, window[first].block, {}, &core::Item::block)) continue;
      const bool is_damaged =
          std::ranges::count(codes.subspan(first, end - first), Code::checksum_mismatch) != 0;
      if (is_damaged) {
        assignment_.settle_all(window.subspan(first, end - first), Code::checksum_mismatch);
      }
    }
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  const std::vector<std::uint64_t> part_bytes_;
  std::span<const core::Item> unasked_ = assignment_.items();
  std::size_t windows_ = 0;
  core::Time deadline_;
};

}  // namespace

std::unique_ptr<core::Source> store_source(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<StoreSource>(transfer, assignment);
}

}  // namespace kvactor::actors
