#include "cli/commands/forget_command.hpp"

#include <nlohmann/json.hpp>

#include "app/input/configuration.hpp"
#include "cli/commands/admin_client.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {

void run_forget(const Config& config, const std::string& place, bool json) {
  const config::Settings settings = checked_settings(config);
  if (!settings.cluster.is_set()) {
    throw BadInput("forget needs a cluster: give --name, --leader or --etcd, or configure one");
  }
  const auto node = accepted(detail::Node::start(as_visitor(settings)));
  const Status status = node->forget_disk(place);
  if (status.code() == Code::invalid_argument) throw BadInput(status.message());
  if (!status) throw std::runtime_error(status.message());
  if (json) {
    const nlohmann::json object{{"forgotten", place}};
    fmt::print("{}\n", object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    fmt::print("The cluster no longer waits for the disk at {}.\n", place);
  }
}

}  // namespace kvactor::cli
