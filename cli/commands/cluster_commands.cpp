// The subcommands that administer a cluster: keygen, status and forget.

#include <cstdio>
#include <thread>

#include <fmt/format.h>
#include <unistd.h>

#include "app/input/configuration.hpp"
#include "app/output/json_line.hpp"
#include "backends/tls/credential.hpp"
#include "cli/commands/admin_client.hpp"
#include "cli/commands/commands.hpp"
#include "cli/output/status_view.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

/// Moves the cursor home, and clears the screen.
constexpr std::string_view fresh_screen = "\x1b[H\x1b[2J";

std::shared_ptr<detail::Node> join_as_admin(const Config& config, const std::string& command) {
  const config::Settings settings = app::checked_settings(config);
  if (!settings.cluster.is_set()) {
    throw app::BadInput(command +
                        " needs a cluster: give --name, --leader or --etcd, or configure one");
  }
  return app::accepted(detail::Node::start(as_admin_client(settings)));
}

Result<ClusterView> poll_cluster(detail::Node& node) {
  const Result<pb::Metrics> metrics = node.poll_metrics(node.settings().timeouts.peer);
  if (!metrics) return metrics.status();
  ClusterView view = view_of(*metrics);
  view.name = node.settings().cluster.name.value_or("default");
  const std::uint64_t known = node.statistics().cluster.nodes;
  view.silent_nodes = known - std::min<std::uint64_t>(known, view.nodes.size());
  return view;
}

}  // namespace

void run_keygen(const std::string& path, bool json) {
  app::require_accepted(backends::net::write_new_credential(path));
  if (json) return fmt::print("{}", app::json_line({{"credential", path}}));
  fmt::print(
      "Wrote {}. Copy it to every host of the cluster, and name it there with --credential or\n"
      "cluster.credential. Keep it secret: whoever has it can read and write every block.\n",
      path);
}

void run_status(const Config& config, bool watches, bool json) {
  const auto node = join_as_admin(config, "status");
  const auto print = [json](const ClusterView& view) {
    fmt::print("{}", json ? status_json(view) : status_text(view));
  };
  if (!watches) return print(app::accepted(poll_cluster(*node)));

  const bool redraws = !json && isatty(STDOUT_FILENO) != 0;
  for (; std::fflush(stdout) == 0; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    const Result<ClusterView> view = poll_cluster(*node);
    if (redraws) fmt::print("{}", fresh_screen);
    view ? print(*view) : app::warn(view.message());
    if (!json && !redraws) fmt::print("\n");
    std::fflush(stdout);
  }
}

void run_forget(const Config& config, const std::string& place, bool json) {
  const bool is_in_folders = !config.disk.paths.empty();
  const Status status = is_in_folders ? detail::forget_disk(app::checked_settings(config), place)
                                      : join_as_admin(config, "forget")->forget_disk(place);
  if (status.code() == Code::invalid_argument) throw app::BadInput(status.message());
  if (!status) throw std::runtime_error(status.message());
  if (json) return fmt::print("{}", app::json_line({{"forgotten", place}}));
  fmt::print("The {} no longer waits for the disk at {}.\n",
             is_in_folders ? "disk tier" : "cluster", place);
}

}  // namespace kvactor::cli
