#include "runtime/config/quantities.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <span>

#include <absl/strings/ascii.h>

#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t factor;
  std::string_view also_spelled;
};

constexpr std::array<Unit, 6> size_units{{
    {"PiB", 1024_GiB * 1024, "p,pb,pi"},
    {"TiB", 1024_GiB, "t,tb,ti"},
    {"GiB", 1_GiB, "g,gb,gi"},
    {"MiB", 1_MiB, "m,mb,mi"},
    {"KiB", 1_KiB, "k,kb,ki"},
    {"B", 1, "byte,bytes"},
}};

constexpr std::array<Unit, 6> time_units{{
    {"h", 3'600'000'000'000, "hour,hours"},
    {"min", 60'000'000'000, "m,minute,minutes"},
    {"s", 1'000'000'000, "sec,secs,second,seconds"},
    {"ms", 1'000'000, "msec,millisecond,milliseconds"},
    {"us", 1'000, "\u00b5s,\u03bcs,usec,microsecond,microseconds"},
    {"ns", 1, "nsec,nanosecond,nanoseconds"},
}};

// The number stays decimal text, because a double cannot hold every 64-bit value.
struct Quantity {
  std::string whole;
  std::string fraction;
  std::string unit;

  [[nodiscard]] bool is_whole() const {
    return fraction.find_first_not_of('0') == std::string::npos;
  }
};

bool take(std::string_view& rest, std::string_view prefix) {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

std::string take_digits(std::string_view& rest) {
  std::string digits;
  while (!rest.empty() && absl::ascii_isdigit(rest.front())) {
    digits += rest.front();
    rest.remove_prefix(1);
    if (rest.size() > 1 && absl::ascii_isdigit(rest[1])) take(rest, "_");
  }
  return digits;
}

// Moves the decimal point by an exponent such as "e9", if `rest` starts with one.
void take_exponent(std::string_view& rest, Quantity& quantity) {
  auto after = rest;
  if (!take(after, "e")) return;
  const bool negative = take(after, "-");
  if (!negative) take(after, "+");
  const auto digits = take_digits(after);
  if (digits.empty() || digits.size() > 3) return;
  rest = after;

  const std::size_t places = std::stoul(digits);
  const std::string zeros(places, '0');
  const auto padded = zeros + quantity.whole + quantity.fraction + zeros;
  const auto point = quantity.whole.size() + (negative ? 0 : 2 * places);
  quantity.whole = padded.substr(0, point);
  quantity.fraction = padded.substr(point);
}

Result<Quantity> split(std::string_view text, std::string_view expected) {
  const auto lower = to_lower(trim(text));
  std::string_view rest = lower;
  if (rest.starts_with('-')) return invalid("{} is negative", excerpt(text));
  take(rest, "+");

  Quantity quantity;
  quantity.whole = take_digits(rest);
  if (take(rest, ".")) quantity.fraction = take_digits(rest);
  if (quantity.whole.empty() && quantity.fraction.empty()) {
    return invalid("{} is not {}", excerpt(text), expected);
  }
  if (rest.starts_with(',')) {
    return invalid(
        "the comma in {} is ambiguous: write a decimal point, and no thousands separator",
        excerpt(text));
  }
  take_exponent(rest, quantity);
  // Text copied from a web page or a word processor has a no-break space before the unit.
  if (!take(rest, "\u00a0")) take(rest, "\u202f");
  quantity.unit = trim(rest);
  return quantity;
}

std::optional<std::uint64_t> factor_of(const std::string& name, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (name == to_lower(unit.name) || is_listed(name, unit.also_spelled)) return unit.factor;
  }
  return std::nullopt;
}

Result<std::uint64_t> scale(std::string_view text, const Quantity& quantity, std::uint64_t factor,
                            std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
  // Long multiplication from the last digit: `part` stays below `factor`, so it cannot overflow.
  std::uint64_t part = 0;
  for (const char digit : std::string(quantity.fraction.rbegin(), quantity.fraction.rend())) {
    part = (part + static_cast<std::uint64_t>(digit - '0') * factor) / 10;
  }
  std::uint64_t whole = 0;
  const auto& digits = quantity.whole;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), whole);
  if (parsed.ec == std::errc::result_out_of_range || whole > (most - part) / factor) {
    return invalid("{} is too large", excerpt(text));
  }
  if (whole == 0 && part == 0 && !quantity.is_whole()) {
    return invalid("{} is too small: it would round to zero", excerpt(text));
  }
  return whole * factor + part;
}

std::string in_largest_unit(std::uint64_t value, std::span<const Unit> units) {
  const auto unit = std::ranges::find_if(units, [value](const Unit& candidate) {
    return candidate.factor == 1 || (value != 0 && value % candidate.factor == 0);
  });
  return fmt::format("{}{}", value / unit->factor, unit->name);
}

}  // namespace

Result<std::uint64_t> parse_size(std::string_view text) {
  const auto quantity = split(text, "a size such as \"8GiB\"");
  if (!quantity) return quantity.status();
  const auto factor = factor_of(quantity->unit.empty() ? "b" : quantity->unit, size_units);
  if (!factor) {
    return invalid("{} has an unknown unit: use B, KiB, MiB, GiB, TiB or PiB", excerpt(text));
  }
  if (*factor == 1 && !quantity->is_whole()) {
    return invalid("{} is not a whole number of bytes: add a unit such as GiB", excerpt(text));
  }
  return scale(text, *quantity, *factor);
}

Result<Duration> parse_duration(std::string_view text) {
  const auto quantity = split(text, "a duration such as \"100ms\"");
  if (!quantity) return quantity.status();
  if (quantity->unit.empty()) {
    return invalid("{} is ambiguous without a unit: add ms or s, as in \"100ms\"", excerpt(text));
  }
  const auto factor = factor_of(quantity->unit, time_units);
  if (!factor) {
    return invalid("{} has an unknown unit: use ns, us, ms, s, min or h", excerpt(text));
  }
  const auto nanoseconds = scale(text, *quantity, *factor, Duration::max().count());
  if (!nanoseconds) return nanoseconds.status();
  return Duration(static_cast<Duration::rep>(*nanoseconds));
}

Result<std::uint64_t> parse_count(std::string_view text) {
  const auto quantity = split(text, "a whole number");
  if (!quantity) return quantity.status();
  if (!quantity->unit.empty() || !quantity->is_whole()) {
    return invalid("{} is not a whole number", excerpt(text));
  }
  return scale(text, *quantity, 1);
}

std::string format_size(std::uint64_t size_bytes) {
  return in_largest_unit(size_bytes, size_units);
}

std::string unit_hint(std::uint64_t size_bytes) {
  return fmt::format(
      "a size without a unit is in bytes, so write \"{0}GiB\" or \"{0}MiB\" if that is meant",
      size_bytes);
}

std::string format_duration(Duration duration) {
  const auto bits = static_cast<std::uint64_t>(duration.count());
  if (duration.count() < 0) return fmt::format("-{}", in_largest_unit(0 - bits, time_units));
  return bits == 0 ? "0s" : in_largest_unit(bits, time_units);
}

}  // namespace kvactor::config
