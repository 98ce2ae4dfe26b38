#pragma once

// Computes a trace's hits without a runtime, and without copying any bytes.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cli/replay/trace.hpp"
#include "core/eviction/policy.hpp"

namespace kvactor::cli {

/// A trace whose blocks are numbered from 0, so that a simulation needs no hash table.
class Simulation {
 public:
  /// The trace must outlive this.
  explicit Simulation(const Trace& trace);

  [[nodiscard]] std::uint64_t blocks() const { return numbers_.size(); }

  /// Returns the hits of a replay with room for `capacity_blocks`. The policy is called as the pool
  /// calls it, and must be unused.
  [[nodiscard]] std::uint64_t hits(core::Policy& policy, std::uint64_t capacity_blocks) const;

  /// The most that any policy could hit if it knew the future, and could decline to store a block.
  [[nodiscard]] std::uint64_t optimal_hits(std::uint64_t capacity_blocks) const;

 private:
  const Trace& trace_;
  /// For each block of each request, in order: the block's number, and the index of its next use in
  /// these lists.
  std::vector<std::size_t> numbers_;
  std::vector<std::size_t> next_uses_;
};

}  // namespace kvactor::cli
