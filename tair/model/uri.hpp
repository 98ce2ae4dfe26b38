#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "kvactor/key.hpp"

// The two kinds of URI. Neither has percent-encoding.
//
//     kvactor://kvactor/INSTANCE'S DIGEST/SPEC/KEY?epoch=N&size=N[&write=VARIANT]
//     file://STORAGE/ROOT/INSTANCE/SPEC/KEY_SUFFIX?[blkid=N&]size=N

namespace kvactor::tair {

/// The names of the storages that a manager offers.
inline constexpr std::string_view cache_storage = "kvactor";
inline constexpr std::string_view file_storage = "files";

/// Any URI, as views into its text.
struct Uri {
  std::string_view host;
  /// With its first slash, or empty.
  std::string_view path;
  std::string_view query;

  /// Returns nothing if the text has no `://`.
  static std::optional<Uri> parse(std::string_view text);

  /// Reads a query parameter. Returns nothing if it is not a number.
  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view name,
                                                    std::uint64_t if_absent) const;
};

/// What the path of a `kvactor://` URI names.
struct CachePath {
  Key instance;
  std::string_view part;
  Key key;

  static std::optional<CachePath> parse(std::string_view path);
};

/// Lower case, and without leading zeros.
std::string to_hex(Key key);
std::optional<Key> from_hex(std::string_view text);

/// The name as one component of a path. Plain names stay as they are, and no two give the same.
std::string path_name(std::string_view name);

/// The name of a block's file: the key, and a suffix with the variant and a checksum of both. The
/// checksum tells a manager's files from anybody else's.
std::string file_name(Key key, std::uint32_t variant);
std::optional<std::pair<Key, std::uint32_t>> parse_file_name(std::string_view name);

}  // namespace kvactor::tair
