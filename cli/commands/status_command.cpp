#include "cli/commands/status_command.hpp"

#include <cstdio>
#include <thread>

#include <unistd.h>

#include "app/input/configuration.hpp"
#include "cli/commands/admin_client.hpp"
#include "cli/output/status_view.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

/// Moves the cursor home, and clears the screen.
constexpr std::string_view fresh_screen = "\x1b[H\x1b[2J";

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

void run_status(const Config& config, bool watches, bool json) {
  const config::Settings settings = app::checked_settings(config);
  if (!settings.cluster.is_set()) {
    throw app::BadInput(
        "status needs a cluster: give --name, --leader or --etcd, or configure one");
  }
  const auto node = app::accepted(detail::Node::start(as_admin_client(settings)));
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

}  // namespace kvactor::cli
