#include "core/disk/format.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include <fmt/format.h>
#include <isa-l/crc.h>

namespace kvactor::core::disk {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view prefix = "kvactor-";
constexpr std::size_t region_digits = 12;

/// Takes a number and the character after it off the front.
std::optional<std::uint64_t> take_number(std::string_view& text, char end, std::size_t digits) {
  std::uint64_t number = 0;
  const auto [next, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto length = static_cast<std::size_t>(next - text.data());
  if (error != std::errc() || length < digits || length == text.size() || *next != end) {
    return std::nullopt;
  }
  text.remove_prefix(length + 1);
  return number;
}

}  // namespace

std::uint32_t checksum(std::span<const std::byte> bytes, std::uint32_t so_far) {
  // ISA-L leaves out the two inversions, and does not write to its input.
  auto* data = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
}

std::uint32_t seal_of(const Cell& cell, std::uint64_t container, std::uint32_t index,
                      Format format) {
  const std::uint64_t tag = format == Format::first ? 0 : static_cast<std::uint64_t>(format);
  const std::array<std::uint64_t, 2> place{container, tag << 32U | index};
  const auto contents = std::as_bytes(std::span(&cell, 1)).first(offsetof(Cell, seal));
  return std::max(checksum(contents, checksum(std::as_bytes(std::span(place)))), 1U);
}

std::string name_of(std::uint64_t region, FileKind kind, Format format) {
  return fmt::format("{}{}-{:0{}}.{}", prefix, static_cast<int>(format), region, region_digits,
                     kind == FileKind::index ? "index" : "data");
}

std::optional<FileName> parse_name(std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::string_view rest = name.substr(prefix.size());
  const auto format = take_number(rest, '-', 1);
  const auto region = format ? take_number(rest, '.', region_digits) : std::nullopt;
  if (!region || (rest != "index" && rest != "data")) return std::nullopt;
  if (const FileName later{*format}; later.is_of_later_format()) return later;
  const FileKind kind = rest == "index" ? FileKind::index : FileKind::data;
  if (*format == 0 || *region >= max_regions_ever / 2 ||
      name != name_of(*region, kind, static_cast<Format>(*format))) {
    return std::nullopt;
  }
  return FileName{*format, *region, kind};
}

}  // namespace kvactor::core::disk
