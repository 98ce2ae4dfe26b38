#include "tair/model/uri.hpp"

#include <charconv>

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <isa-l/crc.h>

#include "core/model/keys.hpp"

namespace kvactor::tair {
namespace {

constexpr std::size_t hex_digits_per_half = 16;
/// Well within the 255 bytes that file systems allow.
constexpr std::size_t max_path_name_bytes = 160;

/// Takes the text before the separator off `rest`, and the separator too.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
  return taken;
}

std::optional<std::uint64_t> to_number(std::string_view text, int base) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<Uri> Uri::parse(std::string_view text) {
  constexpr std::string_view mark = "://";
  const std::size_t scheme_end = text.find(mark);
  if (scheme_end == std::string_view::npos) return std::nullopt;
  text.remove_prefix(scheme_end + mark.size());
  const std::string_view place = take_until(text, '?');
  std::string_view host = place.substr(0, place.find('/'));
  const std::string_view path = place.substr(host.size());
  if (const std::size_t at = host.rfind('@'); at != std::string_view::npos) {
    host.remove_prefix(at + 1);
  }
  return Uri{host.substr(0, host.find(':')), path, text};
}

std::optional<std::uint64_t> Uri::number(std::string_view name, std::uint64_t if_absent) const {
  for (std::string_view rest = query; !rest.empty();) {
    std::string_view parameter = take_until(rest, '&');
    if (take_until(parameter, '=') == name) return to_number(parameter, 10);
  }
  return if_absent;
}

std::optional<CachePath> CachePath::parse(std::string_view path) {
  take_until(path, '/');
  const std::optional<Key> instance = from_hex(take_until(path, '/'));
  const std::string_view part = take_until(path, '/');
  const std::optional<Key> key = from_hex(path);
  if (!instance || !key) return std::nullopt;
  return CachePath{*instance, part, *key};
}

std::string to_hex(Key key) {
  return key.high == 0 ? fmt::format("{:x}", key.low)
                       : fmt::format("{:x}{:016x}", key.high, key.low);
}

std::optional<Key> from_hex(std::string_view text) {
  const std::size_t cut = text.size() - std::min(text.size(), hex_digits_per_half);
  const auto high = cut == 0 ? std::optional<std::uint64_t>(0) : to_number(text.substr(0, cut), 16);
  const auto low = to_number(text.substr(cut), 16);
  if (!high || !low) return std::nullopt;
  return Key{*high, *low};
}

std::string path_name(std::string_view name) {
  std::string escaped;
  for (const char each : name) {
    const auto byte = static_cast<unsigned char>(each);
    if (absl::ascii_isalnum(byte) || each == '_' || each == '-' ||
        (each == '.' && !escaped.empty())) {
      escaped += each;
    } else {
      escaped += fmt::format("~{:02x}", byte);
    }
  }
  if (escaped.size() <= max_path_name_bytes) return escaped;
  return fmt::format("{}~~{}", escaped.substr(0, max_path_name_bytes / 2),
                     to_hex(core::digest(name)));
}

/// A later release must recognise the files that it finds, so this format never changes.
std::string file_name(Key key, std::uint32_t variant) {
  const std::string start = fmt::format("{}_{:08x}", to_hex(key), variant);
  const auto* bytes = reinterpret_cast<const unsigned char*>(start.data());
  return fmt::format("{}{:08x}", start, crc32_gzip_refl(0, bytes, start.size()));
}

std::optional<std::pair<Key, std::uint32_t>> parse_file_name(std::string_view name) {
  std::string_view rest = name;
  const std::optional<Key> key = from_hex(take_until(rest, '_'));
  const auto variant = static_cast<std::uint32_t>(to_number(rest, 16).value_or(0) >> 32U);
  if (!key || name != file_name(*key, variant)) return std::nullopt;
  return std::pair(*key, variant);
}

}  // namespace kvactor::tair
