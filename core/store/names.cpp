#include "core/store/names.hpp"

#include <charconv>

#include <fmt/format.h>

namespace kvactor::core::store {
namespace {

constexpr std::size_t digits = 16;
/// No count comes near this, so sums of counts cannot overflow.
constexpr std::uint64_t count_limit = std::uint64_t{1} << 48U;

/// Takes the next number off the front, with the dash before it if there is one. Whatever is
/// malformed shows when the name is written again and compared.
std::uint64_t take_hexadecimal(std::string_view& text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const std::string_view field = text.substr(0, digits);
  text.remove_prefix(field.size());
  std::uint64_t number = 0;
  std::from_chars(field.data(), field.data() + field.size(), number, 16);
  return number;
}

}  // namespace

std::string ObjectName::text() const {
  return fmt::format("{:016x}{:016x}-{:016x}-{:016x}-{:016x}-{:016x}-{:016x}-{:016x}.blocks",
                     identity.high, identity.low, created_ms, id, position.count, position.id,
                     cells, size_limit);
}

std::optional<ObjectName> ObjectName::parse(std::string_view text) {
  std::string_view rest = text;
  ObjectName name;
  for (std::uint64_t* field :
       {&name.identity.high, &name.identity.low, &name.created_ms, &name.id, &name.position.count,
        &name.position.id, &name.cells, &name.size_limit}) {
    *field = take_hexadecimal(rest);
  }
  const bool is_sound = name.position.count < count_limit && name.cells < count_limit &&
                        name.created_ms < count_limit;
  return is_sound && name.text() == text ? std::optional(name) : std::nullopt;
}

std::string MarkerName::text() const {
  return fmt::format("{:016x}{:016x}-{:016x}.{}", identity.high, identity.low, number,
                     is_summary ? "summary" : "marker");
}

std::optional<MarkerName> MarkerName::parse(std::string_view text) {
  std::string_view rest = text;
  MarkerName name;
  for (std::uint64_t* field : {&name.identity.high, &name.identity.low, &name.number}) {
    *field = take_hexadecimal(rest);
  }
  name.is_summary = rest == ".summary";
  const bool is_sound = name.number != 0 && name.number < count_limit;
  return is_sound && name.text() == text ? std::optional(name) : std::nullopt;
}

}  // namespace kvactor::core::store
