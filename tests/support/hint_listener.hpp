#pragma once

#include <optional>
#include <vector>

#include "core/eviction/lru.hpp"

namespace kvactor::test {

using Hints = std::vector<std::optional<bool>>;

/// A policy that notes the hint of each request that it hears of.
class HintListener final : public core::Lru {
 public:
  explicit HintListener(Hints& heard) : heard_(heard) {}

  void record_request(const core::Request& request) override {
    heard_.push_back(request.reuse);
    Lru::record_request(request);
  }

 private:
  Hints& heard_;
};

}  // namespace kvactor::test
