#include "actors/cluster/member.hpp"
#include "actors/sources/sources.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {
namespace {

/// Pins the blocks that the pool has, and offers them all as one piece.
class PoolSource final : public core::Source {
 public:
  PoolSource(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer), assignment_(assignment), lease_(transfer.new_pool_lease()) {}

  void start() override {
    const Route& route = transfer_.route();
    transfer_.ask(route.storage,
                  messages::Pin{transfer_.request_context(), lease_->id(), route.cache,
                                transfer_.request().epoch, assignment_.items()},
                  [this](messages::Leased& pinned) {
                    if (pinned.code != Code::ok) return assignment_.fail(pinned.code);
                    if (pinned.grant.items.empty()) {
                      lease_->detach();
                      return assignment_.done();
                    }
                    assignment_.keep_only(pinned.grant.items);
                    assignment_.offer({std::move(pinned.grant), lease_, true});
                  });
  }

  /// The answer to the release says which blocks were removed while they were being copied.
  void copied(core::Piece piece) override {
    transfer_.ask(transfer_.route().storage,
                  messages::release_of(lease_->detach(), transfer_.request_context()),
                  [this, items = std::move(piece.grant.items)](pb::Codes& released) {
                    const Code code = messages::status_of(released).code();
                    if (code != Code::ok) return assignment_.fail(code);
                    assignment_.settle(items, messages::codes_of(released));
                    assignment_.done();
                  });
  }

  [[nodiscard]] core::Counter* hits() const override {
    return &transfer_.route().counters->memory_hits;
  }

 private:
  Transfer& transfer_;
  core::Assignment& assignment_;
  const std::shared_ptr<PoolLease> lease_;
};

}  // namespace

std::unique_ptr<core::Source> pool_source(Transfer& transfer, core::Assignment& assignment) {
  // Without a pool, asking would only show that the call's epoch has ended. A small load from
  // another host has no time for that.
  const Route& route = transfer.route();
  if (route.deposits() && route.cluster->member->links &&
      *route.cluster->cache->epoch == transfer.request().epoch)
    return nullptr;
  return std::make_unique<PoolSource>(transfer, assignment);
}

}  // namespace kvactor::actors
