#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvactor/key.hpp"

namespace kvactor::cli {

/// A block's id in a trace. The sign is a separate field, because ids may be signed or unsigned
/// 64-bit numbers.
struct BlockId {
  std::uint64_t bits = 0;
  bool negative = false;
};

/// Requests in order, each a chain of keys.
class Trace {
 public:
  /// Two blocks get the same key when their ids, and all the ids before them, are equal. That holds
  /// between traces too, since a disk keeps blocks from one replay to the next.
  /// Requests with different values of `scope` have no block in common.
  void add_request(std::span<const BlockId> ids, Key scope = {}, std::optional<bool> reuse = {});

  [[nodiscard]] const std::vector<std::vector<Key>>& requests() const noexcept { return requests_; }
  /// The hint that a request gives its save. See `Options::reuse`.
  [[nodiscard]] std::optional<bool> reuse(std::size_t request) const { return reuse_.at(request); }
  [[nodiscard]] std::size_t distinct_blocks() const noexcept { return keys_.size(); }
  [[nodiscard]] std::size_t longest_chain() const noexcept { return longest_chain_; }

 private:
  /// The parent's key, and the block's id.
  using Link = std::array<std::uint64_t, 4>;

  std::vector<std::vector<Key>> requests_;
  std::vector<std::optional<bool>> reuse_;
  absl::flat_hash_map<Link, Key> keys_;
  std::size_t longest_chain_ = 0;
};

}  // namespace kvactor::cli
