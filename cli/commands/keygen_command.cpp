#include "cli/commands/keygen_command.hpp"

#include <fmt/format.h>

#include "backends/tls/credential.hpp"
#include "app/input/configuration.hpp"
#include "cli/output/output.hpp"

namespace kvactor::cli {

void run_keygen(const std::string& path, bool json) {
  require_accepted(backends::net::write_new_credential(path));
  fmt::print("{}", json ? keygen_json(path) : keygen_text(path));
}

}  // namespace kvactor::cli
