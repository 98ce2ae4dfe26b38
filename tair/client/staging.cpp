#include "tair/client/staging.hpp"

namespace kvactor::tair {
namespace {

constexpr std::uint64_t limit_bytes = 256_MiB;
constexpr std::size_t max_spares = 4;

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

}  // namespace kvactor::tair
