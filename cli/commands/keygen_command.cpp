#include "cli/commands/keygen_command.hpp"

#include <fmt/format.h>

#include "app/input/configuration.hpp"
#include "backends/tls/credential.hpp"
#include "cli/output/json_line.hpp"

namespace kvactor::cli {

void run_keygen(const std::string& path, bool json) {
  app::require_accepted(backends::net::write_new_credential(path));
  if (json) return fmt::print("{}", json_line({{"credential", path}}));
  fmt::print(
      "Wrote {}. Copy it to every host of the cluster, and name it there with --credential or\n"
      "cluster.credential. Keep it secret: whoever has it can read and write every block.\n",
      path);
}

}  // namespace kvactor::cli
