#include "tair/client/staging_provider.hpp"

namespace kvactor::tair {
namespace {

/// The workers that read and write files cannot be cancelled, so they see only staging. The copy
/// between that and the caller's buffers is an ordinary transfer, which ends at its deadline.
class StagingProvider final : public core::Provider {
 public:
  StagingProvider(core::Assignment& assignment, std::shared_ptr<std::byte> staging,
                  std::uint64_t block_bytes)
      : assignment_(assignment), staging_(std::move(staging)), block_bytes_(block_bytes) {}

  void start() override {
    core::Grant grant{assignment_.items(), {}, {}, true};
    for (const core::Item& item : grant.items) {
      grant.places.push_back({grant.extents.size(), static_cast<std::uint32_t>(block_bytes_)});
      grant.extents.push_back(staging_.get() + item.block * block_bytes_);
    }
    assignment_.offer({std::move(grant), core::lease_owning(staging_)});
  }

  void copied(core::Piece piece) override {
    assignment_.settle_all(piece.grant.items, Code::ok);
    assignment_.done();
  }

 private:
  core::Assignment& assignment_;
  const std::shared_ptr<std::byte> staging_;
  const std::uint64_t block_bytes_;
};

}  // namespace

actors::MakeProvider staging_provider(std::shared_ptr<std::byte> staging,
                                      std::uint64_t block_bytes) {
  return [staging = std::move(staging), block_bytes](actors::Transfer& /*transfer*/,
                                                     core::Assignment& assignment) {
    return std::make_unique<StagingProvider>(assignment, staging, block_bytes);
  };
}

}  // namespace kvactor::tair
