#pragma once

#include <optional>
#include <vector>

#include "core/eviction/lru.hpp"

namespace kvactor::test {

using Hints = std::vector<std::optional<bool>>;

/// A policy that notes the hint of each request that it hears of.
class HintListener final : public core::Lru {
 public:
  explicit HintListener(Hints& heard, std::size_t* last_known_blocks = nullptr)
      : heard_(heard), last_known_blocks_(last_known_blocks) {}

  void record_request(const core::Request& request) override {
    heard_.push_back(request.reuse);
    if (last_known_blocks_ != nullptr) *last_known_blocks_ = request.known_blocks;
    Lru::record_request(request);
  }

 private:
  Hints& heard_;
  std::size_t* last_known_blocks_;
};

}  // namespace kvactor::test
