#include "tair/client/staging.hpp"

namespace kvactor::tair {
namespace {

constexpr std::uint64_t limit_bytes = 256_MiB;
constexpr std::size_t max_spares = 4;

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

std::shared_ptr<std::byte> Staging::take(std::uint64_t size_bytes, const detail::Gate& gate,
                                         core::Time limit) {
  size_bytes = std::max(size_bytes, window_bytes);
  std::unique_lock lock(mutex_);
  spare_.reserve(max_spares);
  const auto has_room = [&] {
    return taken_bytes_ == 0 || taken_bytes_ + size_bytes <= limit_bytes;
  };
  if (!has_room() && !gate.wait(lock, freed_, limit, has_room)) return nullptr;
  Memory memory;
  if (size_bytes == window_bytes && !spare_.empty()) {
    memory = std::move(spare_.back());
    spare_.pop_back();
  } else {
    memory = std::make_unique_for_overwrite<std::byte[]>(size_bytes);
  }
  taken_bytes_ += size_bytes;
  lock.unlock();
  return {memory.release(), [self = shared_from_this(), size_bytes](std::byte* bytes) {
            self->give_back(Memory(bytes), size_bytes);
          }};
}

void Staging::give_back(Memory memory, std::uint64_t size_bytes) {
  const std::lock_guard lock(mutex_);
  taken_bytes_ -= size_bytes;
  if (size_bytes == window_bytes && spare_.size() < max_spares) spare_.push_back(std::move(memory));
  freed_.notify_all();
}

actors::MakeProvider staging_provider(std::shared_ptr<std::byte> staging,
                                      std::uint64_t block_bytes) {
  return [staging = std::move(staging), block_bytes](actors::Transfer& /*transfer*/,
                                                     core::Assignment& assignment) {
    return std::make_unique<StagingProvider>(assignment, staging, block_bytes);
  };
}

}  // namespace kvactor::tair
