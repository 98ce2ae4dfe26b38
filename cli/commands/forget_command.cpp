#include "cli/commands/forget_command.hpp"

#include <fmt/format.h>

#include "app/input/configuration.hpp"
#include "cli/commands/admin_client.hpp"
#include "cli/output/json_line.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {

void run_forget(const Config& config, const std::string& place, bool json) {
  const config::Settings settings = app::checked_settings(config);
  if (!settings.cluster.is_set()) {
    throw app::BadInput(
        "forget needs a cluster: give --name, --leader or --etcd, or configure one");
  }
  const auto node = app::accepted(detail::Node::start(as_admin_client(settings)));
  const Status status = node->forget_disk(place);
  if (status.code() == Code::invalid_argument) throw app::BadInput(status.message());
  if (!status) throw std::runtime_error(status.message());
  if (json) return fmt::print("{}", json_line({{"forgotten", place}}));
  fmt::print("The cluster no longer waits for the disk at {}.\n", place);
}

}  // namespace kvactor::cli
