#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/replay/trace.hpp"

namespace kvactor::cli {

struct SweepOptions {
  /// If this is empty, the sweep picks a series that ends at room for the whole trace.
  std::vector<std::uint64_t> capacities_blocks{};
  std::optional<std::string> plot_file{};
};

/// Hit ratio against capacity.
struct Sweep {
  struct Curve {
    std::string name;
    /// For each capacity.
    std::vector<std::uint64_t> hit_blocks;
  };

  std::uint64_t requests = 0;
  std::uint64_t blocks = 0;
  std::uint64_t distinct_blocks = 0;
  std::uint64_t block_bytes = 0;
  /// Ascending, and never empty.
  std::vector<std::uint64_t> capacities_blocks;
  /// One curve for each policy, and last the offline optimum's.
  std::vector<Curve> curves;

  [[nodiscard]] double ratio(std::uint64_t hit_blocks) const noexcept {
    return blocks == 0 ? 0 : static_cast<double>(hit_blocks) / static_cast<double>(blocks);
  }
  /// With unlimited room, only a block's first use misses.
  [[nodiscard]] std::uint64_t possible_hits() const noexcept { return blocks - distinct_blocks; }
};

/// Reads "1000,5000". Throws `BadInput`.
std::vector<std::uint64_t> parse_capacities(const std::string& list);

/// `block_bytes` only converts the capacities to bytes for the report. It changes no hit.
Sweep sweep(const Trace& trace, std::vector<std::uint64_t> capacities_blocks,
            std::uint64_t block_bytes);

}  // namespace kvactor::cli
