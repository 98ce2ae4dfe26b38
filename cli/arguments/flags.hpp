#pragma once

// The kinds of flag, and the groups of flags, that several subcommands have.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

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

CLI::Option* add_text(CLI::App& command, const std::string& flag,
                      std::optional<std::string>& target, const std::string& help);

/// Adds a subcommand that takes `--json`.
CLI::App& add_command(CLI::App& program, const std::string& name, const std::string& summary,
                      bool& json);

CLI::Option* add_memory(CLI::App& command, Config& config);
void add_disk(CLI::App& command, Config& config);
void add_cluster(CLI::App& command, Config::Cluster& cluster);
void add_config_file(CLI::App& command, Config& config);
void add_trace(CLI::App& command, std::optional<std::string>& file);

}  // namespace kvactor::cli
