#include "app/engine/engine_memory.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>

#include <fmt/format.h>
#include <sys/mman.h>

#include "app/engine/random.hpp"

namespace kvactor::app {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

// Generates the contents of one segment. Each word depends on the key, the segment and the offset,
// so bytes that land in the wrong place are detected too.
class Words {
 public:
  Words(Key key, std::size_t segment) noexcept
      : word_(scatter(key.high ^ scatter(key.low + segment))), step_(scatter(word_) | 1U) {}

  std::uint64_t next() noexcept { return word_ += step_; }

 private:
  std::uint64_t word_;
  std::uint64_t step_;
};

void write_words(std::span<std::byte> bytes, Words words) {
  for (; bytes.size() >= word_bytes; bytes = bytes.subspan(word_bytes)) {
    const std::uint64_t word = words.next();
    std::memcpy(bytes.data(), &word, word_bytes);
  }
  const std::uint64_t last = words.next();
  std::memcpy(bytes.data(), &last, bytes.size());
}

bool has_words(std::span<const std::byte> bytes, Words words) {
  std::uint64_t difference = 0;
  for (; bytes.size() >= word_bytes; bytes = bytes.subspan(word_bytes)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), word_bytes);
    difference |= word ^ words.next();
  }
  const std::uint64_t last = words.next();
  return difference == 0 && std::memcmp(bytes.data(), &last, bytes.size()) == 0;
}

}  // namespace

Mapping::Mapping(std::size_t size_bytes) {
  void* data = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot map {} bytes of buffers", size_bytes));
  }
  bytes_ = {static_cast<std::byte*>(data), size_bytes};
}

Mapping::~Mapping() {
  munmap(bytes_.data(), bytes_.size());
}

EngineMemory::EngineMemory(std::size_t pages, std::size_t block_bytes, std::size_t segments)
    : mapping_(pages * block_bytes) {
  std::byte* base = bytes().data();
  for (std::size_t index = 0; index < segments; ++index) {
    const std::size_t size_bytes =
        block_bytes / segments + (index < block_bytes % segments ? 1 : 0);
    regions_.push_back({.base = base, .stride_bytes = size_bytes, .size_bytes = size_bytes});
    base += pages * size_bytes;
  }
  layout_ = PagedLayout(regions_, pages);
}

std::span<std::byte> EngineMemory::segment(std::size_t page, std::size_t index) const noexcept {
  const Region& region = regions_[index];
  return {static_cast<std::byte*>(region.base) + page * region.stride_bytes, region.size_bytes};
}

void EngineMemory::fill(std::size_t page, Key key) {
  for (std::size_t index = 0; index < segments(); ++index) {
    write_words(segment(page, index), Words(key, index));
  }
}

void EngineMemory::poison(std::size_t page) {
  for (std::size_t index = 0; index < segments(); ++index) {
    const auto target = segment(page, index);
    std::fill(target.begin(), target.end(), std::byte{0xEE});
  }
}

bool EngineMemory::holds(std::size_t page, Key key) const {
  for (std::size_t index = 0; index < segments(); ++index) {
    if (!has_words(segment(page, index), Words(key, index))) return false;
  }
  return true;
}

}  // namespace kvactor::app
