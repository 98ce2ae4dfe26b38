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
/// the defaults. A field that is not set overrides nothing. Sizes are in bytes. It is a plain
/// value, which `Runtime::start` does not keep.
struct KVACTOR_API Config {
  struct Memory {
    std::optional<std::uint64_t> size{};        ///< The whole pool; 0 is no pool. Default: 1 GiB.
    std::optional<std::uint64_t> max_blocks{};  ///< A cap on cached blocks. Default: none.
    std::optional<std::string> policy{};        ///< Eviction: "adaptive", the default, or "lru".
  };
  /// With a `path`, saved blocks also go to disk, and are there again after a restart.
  struct Disk {
    std::optional<std::string> path{};    ///< A folder that no other runtime is using.
    std::optional<std::uint64_t> size{};  ///< The most that each folder takes. Default: 16 GiB.
    /// Several folders, one on each disk, in place of `path`. In a file, `disk.path` is their list.
    std::vector<std::string> paths{};
  };
  /// `match`, `load`, `save` and `flush` are for calls that give no timeout of their own.
  struct Timeouts {
    std::optional<Duration> match{};  ///< For `inspect` too. Default: 100 ms.
    std::optional<Duration> load{};   ///< For `prefetch` too. Default: 2 s.
    std::optional<Duration> save{};   ///< For all other calls too. Default: 2 s.
    std::optional<Duration> flush{};  ///< Default: 60 s.
    /// How long another node may be silent before it is dropped. Default: 2 s.
    std::optional<Duration> peer{};
    /// How long `Runtime::start` looks for the leader. Default: 5 s.
    std::optional<Duration> join{};
  };
  /// How much work may be admitted and unfinished at once.
  struct Limits {
    std::optional<std::uint64_t> queued_operations{};  ///< Default: 2,000.
    std::optional<std::uint64_t> queued_bytes{};       ///< Default: 64 GiB.
  };
  /// With `name` alone, this user's processes on this host share their blocks. With `listen`,
  /// `leader` or `etcd`, nodes on several hosts do.
  struct Cluster {
    std::optional<std::string> name{};
    /// HOST:PORT: where this node is found if it leads, and its interface for blocks.
    std::optional<std::string> listen{};
    std::optional<std::string> leader{};             ///< HOST:PORT. Excludes `etcd`.
    std::optional<std::vector<std::string>> etcd{};  ///< Each is HOST:PORT.
    /// The path of a PEM file. Default, on one host: one that is made for the user.
    std::optional<std::string> credential{};
    /// The path of a PEM file. If set, etcd is reached over TLS.
    std::optional<std::string> etcd_credential{};
    /// Where the processes of one host meet. Default: /tmp/kvactor-UID.
    std::optional<std::string> folder{};
    /// If there is no leader within `timeouts.join`: "fail", the default, or "start".
    std::optional<std::string> without_leader{};
    /// For a node without a pool: the most memory that blocks pass through. Default: 256 MiB.
    std::optional<std::uint64_t> staging{};
    /// "untrusted", the default: blocks cross the network inside TLS. "trusted": between two nodes
    /// that both say so, blocks go unencrypted, over RDMA or TCP.
    std::optional<std::string> network{};
  };
  struct Copy {
    /// Copies that run at once, 1 to 64. Default: the CPUs this process may use, at most 4.
    std::optional<std::uint32_t> lanes{};
  };
  /// With a `url`, saved blocks also go to S3 or a shared folder, which outlives every node and
  /// which clusters can share. A node without a pool ignores this table.
  struct Store {
    std::optional<std::string> url{};     ///< s3://BUCKET/PREFIX, or file:///FOLDER.
    std::optional<std::uint64_t> size{};  ///< The most that its objects may take. Default: 1 TiB.
    /// The URL of an S3 server. Default: that of the AWS variables and files, or else AWS's own.
    std::optional<std::string> endpoint{};
    /// Default: that of the AWS variables and files, or else the one that the server names.
    std::optional<std::string> region{};
  };

  Memory memory{};
  Disk disk{};
  Timeouts timeouts{};
  Limits limits{};
  Cluster cluster{};
  Copy copy{};
  /// Replaces the whole backend table of the file and the variables. Default:
  /// `Backends::defaults()`.
  std::optional<Backends> backends{};
  /// The TOML or JSON file to read instead of the one that `KVACTOR_CONFIG` names.
  std::optional<std::string> file{};
  /// If set, no file and no variable is read, and unset fields take their defaults.
  bool standalone = false;
  Store store{};

  /// Returns the configuration that `Runtime::start` would use: this one, merged over the
  /// variables, the file and the defaults. The result is `standalone`, so a field that you then
  /// clear stays unset. The call blocks to read the file, and logs any warnings.
  Result<Config> effective() const noexcept;

  /// Sets the fields that the text has, reading no file and no variable. Bad text fails with
  /// `invalid_config`, and the message names the line, the key and the cause.
  static Result<Config> from_json(std::string_view text) noexcept;
  static Result<Config> from_toml(std::string_view text) noexcept;

  /// The fields that are set, except `file` and `standalone`, as text that reads back the same. A
  /// bad value fails with `invalid_config`. The keys in the OBJ backend's table are the exception:
  /// each is written as "<hidden>", which is refused when it is read.
  Result<std::string> to_json() const noexcept;
  Result<std::string> to_toml() const noexcept;
};

}  // namespace kvactor
