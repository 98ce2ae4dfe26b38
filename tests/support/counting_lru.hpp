#pragma once

#include <cstddef>

#include "core/eviction/lru.hpp"

namespace kvactor::test {

/// Counts the entries that it offers.
class CountingLru final : public core::Lru {
 public:
  explicit CountingLru(std::size_t& offers) : offers_(offers) {}

  void offer_victims(absl::FunctionRef<bool(core::EntryId)> visit) override {
    Lru::offer_victims([&](core::EntryId entry) {
      ++offers_;
      return visit(entry);
    });
  }

 private:
  std::size_t& offers_;
};

}  // namespace kvactor::test
