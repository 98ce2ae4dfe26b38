#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvactor/key.hpp"

namespace kvactor::cli {

/// A block's id in a trace. The sign is apart, because ids are signed or unsigned 64-bit numbers.
struct BlockId {
  std::uint64_t bits = 0;
  bool negative = false;
};

/// Requests in order, each a chain of keys.
class Trace {
 public:
  /// Two blocks get the same key exactly when their ids, and all the ids before them, are equal.
  void add_request(std::span<const BlockId> ids);

  [[nodiscard]] const std::vector<std::vector<Key>>& requests() const noexcept { return requests_; }
  [[nodiscard]] std::size_t distinct_blocks() const noexcept { return numbers_.size(); }
  [[nodiscard]] std::size_t longest_chain() const noexcept { return longest_chain_; }

 private:
  std::vector<std::vector<Key>> requests_;
  /// (the parent's number or 0, id) → the block's number. Numbering cannot collide as a hash could.
  absl::flat_hash_map<std::tuple<std::uint64_t, std::uint64_t, bool>, std::uint64_t> numbers_;
  std::size_t longest_chain_ = 0;
};

}  // namespace kvactor::cli
