#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tests/soak/plant.hpp"

namespace kvactor::soak {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline constexpr std::size_t max_workers = 64;
/// Also the rate during the recovery, which an overloaded machine must not hold up.
inline constexpr double min_rate = 10;

/// The command line, which `usage` explains.
struct Settings {
  Seconds length{200};
  std::uint64_t seed = 0;
  double rate = 200;
  std::size_t workers = 6;
  Seconds pause{2};
  Seconds patience{60};
  Seconds warm_up{60};
  Plant plant = Plant::none;
  bool json = false;
  bool verbose = false;
  bool help = false;
};

std::string_view usage();

/// Throws `std::invalid_argument`.
Settings parse_settings(int argc, char** argv);

}  // namespace kvactor::soak
