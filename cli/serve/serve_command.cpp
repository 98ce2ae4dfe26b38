#include "cli/serve/serve_command.hpp"

#include <csignal>
#include <cstdio>
#include <string_view>

#include <fmt/format.h>
#include <pthread.h>

#include "app/input/configuration.hpp"
#include "cli/output/output.hpp"
#include "cli/output/span_file.hpp"
#include "cli/serve/node_api.hpp"
#include "app/http/server.hpp"
#include "tair/serve/http_api.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"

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

config::Settings keeper_settings(const ServeOptions& options) {
  config::Settings settings = checked_settings(options.config);
  if (!settings.cluster.is_set()) {
    if (!options.http) {
      throw BadInput(
          "serve needs a cluster: give --name for this host's processes, or --listen, --leader or "
          "--etcd for several hosts");
    }
    if (!options.file_storage) {
      warn("no worker can store blocks here without --listen, --name or --file-storage");
    }
    // Nobody can reach a pool.
    if (!settings.disk.path) settings.memory.size_bytes = 0;
  } else if (settings.memory.size_bytes == 0 && !options.file_storage && !options.http) {
    throw BadInput("serve needs a pool, but --memory (memory.size) is 0");
  }
  settings.cluster.is_keeper = settings.memory.size_bytes != 0;
  return settings;
}

std::shared_ptr<const tair::FileFolder> open_file_storage(const std::string& folder,
                                                          std::uint64_t size_bytes) {
  const Result<std::string> path = config::Path::parse(folder);
  if (!path) throw BadInput("--file-storage: " + path.message());
  if (size_bytes < 1_MiB) {
    warn(fmt::format("--file-storage-size is only {} bytes: {}", size_bytes,
                     config::unit_hint(size_bytes)));
  }
  return accepted(tair::FileFolder::open(*path, size_bytes));
}

std::string_view role_in(const Statistics::Cluster& cluster) {
  if (cluster.is_leader) return "leader";
  return cluster.has_leader ? "follower" : "alone";
}

}  // namespace

void run_serve(const ServeOptions& options, bool json) {
  const config::Settings settings = keeper_settings(options);
  // Whoever read the first line may have gone, which is no reason to lose the blocks.
  std::signal(SIGPIPE, SIG_IGN);
  const StopSignal stop;

  std::optional<TraceOutput> trace;
  if (options.trace_file) trace.emplace(*options.trace_file);
  // The port first: if a node has it, its files are best left alone.
  Ready ready;
  std::optional<http::Server> server;
  if (options.http) {
    ready.http = server.emplace(http::ServerOptions{*options.http, options.access}).address();
  }
  std::shared_ptr<const tair::FileFolder> folder;
  if (options.file_storage) {
    folder = open_file_storage(*options.file_storage, options.file_storage_bytes);
    ready.file_storage = folder->root();
    ready.file_storage_bytes = folder->size_bytes();
  }
  const auto link = accepted(tair::Link::start(settings, folder));
  detail::Node& node = link->node();
  if (trace) node.counters().spans->start({kept_spans}, std::chrono::system_clock::now());
  if (server) server->start(http::make_node_api(node, http::make_tair_api(link)));

  ready.role = role_in(node.statistics().cluster);
  if (folder && settings.cluster.is_set() && !node.statistics().cluster.is_leader) {
    warn("this node does not lead, and its file storage is used only while it does");
  }
  fmt::print("{}", json ? ready_json(ready, settings) : ready_text(ready, settings));
  std::fflush(stdout);

  stop.wait();
  server.reset();
  if (const Status flushed = node.flush_all(settings.timeouts.flush); !flushed) {
    warn("not every block is on disk: " + flushed.message());
  }
  node.shutdown();
  if (trace) trace->write(events_of(node.counters().spans->stop()));
}

}  // namespace kvactor::cli
