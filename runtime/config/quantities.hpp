#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

// Numbers as people type them. A failure is `invalid_config`, and its message quotes the text but
// does not say where it came from: the caller puts the key or the flag in front.

namespace kvactor::config {

/// "8GiB", "8G", "8 gb", "0.5GiB" or plain bytes. Every unit is a power of 1024, and a fraction is
/// rounded down to a byte.
Result<std::uint64_t> parse_size(std::string_view text);

/// A number and one of ns, us, ms, s, min and h, rounded down to a nanosecond.
Result<Duration> parse_duration(std::string_view text);

/// A whole number without a unit.
Result<std::uint64_t> parse_count(std::string_view text);

/// Exact, in the largest unit that divides the value: "8GiB", "1536MiB", "100B".
std::string format_size(std::uint64_t size_bytes);

/// Exact, in the largest unit that divides the value: "2s", "1500ms".
std::string format_duration(Duration duration);

/// For the message about a size that is too small: what to write if gigabytes were meant.
std::string unit_hint(std::uint64_t size_bytes);

}  // namespace kvactor::config
