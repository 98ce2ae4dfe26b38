#include <cstdio>

#include <fmt/core.h>

#include "cli/commands/commands.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/secrets.hpp"
#include "runtime/config/settings.hpp"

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

  using config::Sizes;
  const config::Node document =
      config::write_document(config::with_secrets_hidden(config::to_config(*settings)),
                             json ? Sizes::in_bytes : Sizes::with_units,
                             json ? config::EmptyTables::keep : config::EmptyTables::omit);
  const auto text = json ? config::print_json(document) + "\n" : config::print_toml(document);
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    std::perror("kvactor: cannot write the configuration");
    return 1;
  }
  return 0;
}

}  // namespace kvactor::cli
