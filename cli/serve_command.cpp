#include "cli/serve_command.hpp"

#include <csignal>
#include <cstdio>
#include <string_view>

#include <fmt/format.h>
#include <pthread.h>

#include "cli/configuration.hpp"
#include "cli/output.hpp"
#include "runtime/node.hpp"

namespace kvactor::cli {
namespace {

/// Holds SIGTERM and SIGINT back until `wait`, in this thread and in those that it starts.
class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals_, number);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    // A shell starts its background jobs with SIGINT ignored.
    for (const int number : {SIGTERM, SIGINT}) std::signal(number, SIG_DFL);
  }

  /// Returns on the first. The second ends the process.
  void wait() const {
    int number = 0;
    sigwait(&signals_, &number);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
};

config::Settings keeper_settings(const Config& config) {
  config::Settings settings = checked_settings(config);
  if (!settings.cluster.is_set()) {
    throw BadInput(
        "serve needs a cluster: give --name for this host's processes, or --listen, --leader or "
        "--etcd for several hosts");
  }
  if (settings.memory.size_bytes == 0) {
    throw BadInput("serve needs a pool, but --memory (memory.size) is 0");
  }
  settings.cluster.is_keeper = true;
  return settings;
}

std::string_view role_in(const Statistics::Cluster& cluster) {
  if (cluster.is_leader) return "leader";
  return cluster.has_leader ? "follower" : "alone";
}

}  // namespace

void run_serve(const Config& config, bool json) {
  const config::Settings settings = keeper_settings(config);
  // Whoever read the first line may have gone, which is no reason to lose the blocks.
  std::signal(SIGPIPE, SIG_IGN);
  const StopSignal stop;
  const auto node = accepted(detail::Node::start(settings));

  const std::string_view role = role_in(node->statistics().cluster);
  fmt::print("{}", json ? ready_json(role, settings) : ready_text(role, settings));
  std::fflush(stdout);

  stop.wait();
  if (const Status flushed = node->flush_all(settings.timeouts.flush); !flushed) {
    warn("not every block is on disk: " + flushed.message());
  }
  node->shutdown();
}

}  // namespace kvactor::cli
