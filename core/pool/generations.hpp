#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/pool/geometry.hpp"

namespace kvactor::core {

/// A counter for each page of a pool, stored after its slabs. Every process that maps the pool sees
/// them, so a reader without a lease can check afterwards that its slots were not reused.
class Generations {
 public:
  explicit Generations(std::span<std::byte> pool)
      : words_(reinterpret_cast<std::uint64_t*>(pool.data() + Geometry(pool.size()).data_bytes())) {
  }

  /// The generation of the slot at this offset. Slots smaller than a page share their page's.
  [[nodiscard]] std::uint64_t of(std::uint64_t slot) const {
    return std::atomic_ref(words_[slot / page_bytes]).load(std::memory_order_acquire);
  }
  /// Gives a freed slot a generation that it never had. No fence is needed: the slot's next writer
  /// learns of it by a message, which orders its writes after this one.
  void raise(std::uint64_t slot) {
    std::atomic_ref(words_[slot / page_bytes]).store(++last_, std::memory_order_release);
  }

 private:
  std::uint64_t* words_;
  std::uint64_t last_ = 0;
};

}  // namespace kvactor::core
