#include "cli/commands/config_command.hpp"

#include <cstdio>

#include <fmt/core.h>

#include "runtime/config/json.hpp"
#include "runtime/config/layer.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/config/toml.hpp"

namespace kvactor::cli {

int run_config(const std::optional<std::string>& file, bool json) {
  const auto settings = config::resolve({.file = file});
  if (!settings) {
    fmt::print(stderr, "kvactor: {}\n", settings.message());
    return 2;
  }
  for (const auto& warning : settings->warnings) {
    fmt::print(stderr, "kvactor: warning: {}\n", warning);
  }

  const auto text = json ? config::print_json(config::write_all_tables(*settings)) + "\n"
                         : config::print_toml(config::write_layer(config::to_layer(*settings),
                                                                  config::Sizes::with_units));
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    std::perror("kvactor: cannot write the configuration");
    return 1;
  }
  return 0;
}

}  // namespace kvactor::cli
