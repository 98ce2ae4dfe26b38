#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/backends.hpp"
#include "kvactor/export.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor {

/// The caller's layer of configuration, above the `KVACTOR_<TABLE>_<KEY>` variables, the file and
/// the defaults. A field that is not set overrides nothing. Sizes are in bytes.
struct KVACTOR_API Config {
  struct Memory {
    std::optional<std::uint64_t> size{};        ///< The whole pool; 0 is no pool. Default: 1 GiB.
    std::optional<std::uint64_t> max_blocks{};  ///< A cap on cached blocks. Default: none.
    std::optional<std::string> policy{};        ///< How blocks are evicted. Default: "adaptive".
  };
  /// With a `path`, saved blocks also go to disk, and are there again after a restart.
  struct Disk {
    std::optional<std::string> path{};    ///< A folder that no other runtime is using.
    std::optional<std::uint64_t> size{};  ///< What its files may take. Default: 16 GiB.
  };
  /// For calls that give no timeout of their own.
  struct Timeouts {
    std::optional<Duration> match{};  ///< Default: 100 ms.
    std::optional<Duration> load{};   ///< Default: 2 s.
    std::optional<Duration> save{};   ///< Default: 2 s.
    std::optional<Duration> flush{};  ///< Default: 60 s.
  };
  /// How much work may be admitted and unfinished at once.
  struct Limits {
    std::optional<std::uint64_t> queued_operations{};  ///< Default: 2,000.
    std::optional<std::uint64_t> queued_bytes{};       ///< Default: 64 GiB.
  };
  /// This version has no cluster: `Runtime::start` fails if one of these is set.
  struct Cluster {
    std::optional<std::string> name{};
    std::optional<std::string> listen{};             ///< HOST:PORT.
    std::optional<std::string> leader{};             ///< HOST:PORT. Excludes `etcd`.
    std::optional<std::vector<std::string>> etcd{};  ///< Each is HOST:PORT.
    std::optional<std::string> credential{};         ///< The path of a PEM file.
  };
  struct Copy {
    /// Copies that run at once, 1 to 64. Default: the CPUs this process may use, at most 4.
    std::optional<std::uint32_t> lanes{};
  };

  Memory memory{};
  Disk disk{};
  Timeouts timeouts{};
  Limits limits{};
  Cluster cluster{};
  Copy copy{};
  /// Replaces the table of the lower layers whole. Default: `Backends::defaults()`.
  std::optional<Backends> backends{};
  /// The TOML or JSON file to read instead of the one that `KVACTOR_CONFIG` names.
  std::optional<std::string> file{};

  /// Sets the fields that the text has, reading no file and no variable. Bad text fails with
  /// `invalid_config`, and the message names the line, the key and the cause.
  static Result<Config> from_json(std::string_view text) noexcept;
  static Result<Config> from_toml(std::string_view text) noexcept;

  /// The fields that are set, except `file`, as text that reads back the same. A bad value fails
  /// with `invalid_config`.
  Result<std::string> to_json() const noexcept;
  Result<std::string> to_toml() const noexcept;
};

}  // namespace kvactor
