#pragma once

#include <cstdint>
#include <optional>

#include "kvactor/units.hpp"

namespace kvactor::sim {

struct Campaign {
  std::uint64_t first_seed = 1;
  std::uint64_t seeds = 1000;
  /// From one seed to the next.
  std::uint64_t stride = 1;
  std::uint64_t jobs = 1;
  /// No seed starts after this much real time.
  std::optional<Duration> time_limit{};
  /// It ends after so many seeds have failed.
  std::uint64_t most_failures = 1;
};

// Both give the exit status.
/// Prints the story of one seed.
int replay(std::uint64_t seed);
/// Runs each seed in a process of its own, so that a crash or a hang is that seed's failure.
int run(const Campaign& campaign);

}  // namespace kvactor::sim
