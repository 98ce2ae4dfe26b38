#pragma once

#include <cstdint>
#include <string_view>

namespace kvactor::soak {

/// What one node does in the way of a faulty runtime, so that a check is seen to fail.
enum class Plant : std::uint8_t {
  none,
  wrong_byte,
  late_write,
  double_completion,
  lost_completion,
  crash,
  writes_stdout,
  leaks,
  no_recovery,
  kept_slots,
};

/// Throws `std::invalid_argument`.
Plant plant_named(std::string_view name);

/// Does the harm of those plants that are part of no call.
void do_harm(Plant plant);

}  // namespace kvactor::soak
