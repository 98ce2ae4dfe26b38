#pragma once

// The kinds of flag, and the groups of flags, that several subcommands have.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "app/input/command_line.hpp"
#include "kvactor/config.hpp"
#include "runtime/config/quantities.hpp"

namespace kvactor::cli {

struct NumberKind {
  const char* name;
  Result<std::uint64_t> (*parse)(std::string_view text);
  std::uint64_t least = 1;
  std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
};

inline constexpr NumberKind size_kind{"SIZE", config::parse_size};
inline constexpr NumberKind count_kind{"N", config::parse_count};

/// Flags read numbers as a configuration does. CLI11 would take "010" for 8, and let "-1" wrap.
template <class Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, NumberKind kind, Target& target,
                        const std::string& help) {
  const auto store = [flag, kind, &target](const std::string& text) {
    const auto number = kind.parse(text);
    if (!number) throw app::BadInput(fmt::format("{}: {}", flag, number.message()));
    if (*number < kind.least) {
      throw app::BadInput(fmt::format("{}: must be at least {}", flag, kind.least));
    }
    if (*number > kind.most)
      throw app::BadInput(fmt::format("{}: must be at most {}", flag, kind.most));
    target = *number;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(kind.name);
}

/// `kind` is what the help calls the value, such as "FILE".
inline CLI::Option* add_text(CLI::App& command, const std::string& flag, const std::string& kind,
                             std::optional<std::string>& target, const std::string& help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return command.add_option_function<std::string>(flag, store, help)->type_name(kind);
}

inline CLI::Option* add_memory(CLI::App& command, Config& config) {
  return add_number(command, "--memory", {"SIZE", config::parse_size, 0}, config.memory.size,
                    "The pool's size, such as 8GiB (default: as configured)");
}

inline void add_folders(CLI::App& command, Config& config, const std::string& help) {
  command.add_option("--disk", config.disk.paths, help)
      ->type_name("DIR")
      ->expected(1)
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

inline void add_disk(CLI::App& command, Config& config) {
  add_folders(command, config,
              "A folder for the disk tier, which a later run finds warm; repeat it for each disk");
  add_number(command, "--disk-size", size_kind, config.disk.size,
             "What each such folder may take (default: as configured)");
}

inline void add_store(CLI::App& command, Config& config) {
  add_text(command, "--store", "URL", config.store.url,
           "s3://BUCKET/PREFIX or file:///FOLDER, which outlives the node");
  add_number(command, "--store-size", size_kind, config.store.size,
             "What the store may take (default: as configured)");
}

inline void add_cluster(CLI::App& command, Config::Cluster& cluster) {
  add_text(command, "--name", "NAME", cluster.name,
           "The cluster's name; alone, it is one on this host");
  add_text(command, "--listen", "HOST:PORT", cluster.listen, "Where other hosts reach this node");
  add_text(command, "--leader", "HOST:PORT", cluster.leader, "The address of a fixed leader");
  command
      .add_option_function<std::string>(
          "--etcd",
          [&](const std::string& list) {
            cluster.etcd = std::vector<std::string>(absl::StrSplit(list, ','));
          },
          "The etcd that elects the leader")
      ->type_name("HOST:PORT,...");
  add_text(command, "--credential", "FILE", cluster.credential,
           "The cluster's PEM file, as from keygen");
}

inline void add_config_file(CLI::App& command, Config& config) {
  add_text(command, "--config", "FILE", config.file, "A configuration, which the flags override");
}

inline void add_trace(CLI::App& command, std::optional<std::string>& file) {
  add_text(command, "--trace", "FILE", file,
           "Write the spans there at the end, as JSON for Perfetto");
}

}  // namespace kvactor::cli
