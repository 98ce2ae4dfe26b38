#pragma once

// The hits of a trace, without a runtime and without any bytes.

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

  /// What a replay hits with room for `capacity_blocks`. The policy is called as the pool calls it,
  /// and must be a new one.
  [[nodiscard]] std::uint64_t hits(core::Policy& policy, std::uint64_t capacity_blocks) const;

  /// The most that any policy could hit if it knew the future, and could decline to store a block.
  [[nodiscard]] std::uint64_t optimal_hits(std::uint64_t capacity_blocks) const;

 private:
  const Trace& trace_;
  /// For each block of each request in turn, its number and where it comes next in these lists.
  std::vector<std::size_t> numbers_;
  std::vector<std::size_t> next_uses_;
};

}  // namespace kvactor::cli
