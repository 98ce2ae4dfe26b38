#include "cli/arguments/flags.hpp"

#include <utility>
#include <vector>

#include <absl/strings/str_split.h>

namespace kvactor::cli {

CLI::Option* add_text(CLI::App& command, const std::string& flag,
                      std::optional<std::string>& target, const std::string& help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return command.add_option_function<std::string>(flag, store, help);
}

CLI::App& add_command(CLI::App& program, const std::string& name, const std::string& summary,
                      bool& json) {
  CLI::App& command = *program.add_subcommand(name, summary);
  app::add_json_flag(command, json);
  return command;
}

CLI::Option* add_memory(CLI::App& command, Config& config) {
  return add_number(command, "--memory", {"SIZE", config::parse_size, 0}, config.memory.size,
                    "The pool's size, such as 8GiB (default: as configured)");
}

void add_disk(CLI::App& command, Config& config) {
  add_text(command, "--disk", config.disk.path,
           "A folder for the disk tier, which a later run finds warm")
      ->type_name("DIR");
  add_number(command, "--disk-size", size_kind, config.disk.size,
             "What the disk tier may take (default: as configured)");
}

void add_cluster(CLI::App& command, Config::Cluster& cluster) {
  add_text(command, "--name", cluster.name, "The cluster's name; alone, it is one on this host")
      ->type_name("NAME");
  add_text(command, "--listen", cluster.listen, "Where other hosts reach this node")
      ->type_name("HOST:PORT");
  add_text(command, "--leader", cluster.leader, "The address of a fixed leader")
      ->type_name("HOST:PORT");
  command
      .add_option_function<std::string>(
          "--etcd",
          [&](const std::string& list) {
            std::vector<std::string> endpoints = absl::StrSplit(list, ',');
            cluster.etcd = std::move(endpoints);
          },
          "The etcd that elects the leader")
      ->type_name("HOST:PORT,...");
  add_text(command, "--credential", cluster.credential, "The cluster's PEM file, as from keygen")
      ->type_name("FILE");
}

void add_config_file(CLI::App& command, Config& config) {
  add_text(command, "--config", config.file, "A configuration, which the flags override")
      ->type_name("FILE");
}

void add_trace(CLI::App& command, std::optional<std::string>& file) {
  add_text(command, "--trace", file, "Write the spans there at the end, as JSON for Perfetto")
      ->type_name("FILE");
}

}  // namespace kvactor::cli
