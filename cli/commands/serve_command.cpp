#include <array>
#include <csignal>
#include <cstdio>
#include <string_view>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pthread.h>

#include "app/http/server.hpp"
#include "app/input/configuration.hpp"
#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/node_api.hpp"
#include "cli/output/span_file.hpp"
#include "core/observe/log.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

/// Blocks SIGTERM and SIGINT until `wait`, in this thread and in those that it starts.
class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals_, number);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    // A shell starts its background jobs with SIGINT ignored.
    for (const int number : {SIGTERM, SIGINT}) std::signal(number, SIG_DFL);
  }

  /// Returns on the first signal. A second one ends the process.
  void wait() const {
    int number = 0;
    sigwait(&signals_, &number);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
};

config::Settings keeper_settings(const ServeOptions& options) {
  config::Settings settings = app::checked_settings(options.config);
  if (!settings.cluster.is_set()) {
    if (!options.http) {
      throw app::BadInput(
          "serve needs a cluster: give --name for this host's processes, or --listen, --leader or "
          "--etcd for several hosts");
    }
    if (!options.file_storage) {
      app::warn("no worker can store blocks here without --listen, --name or --file-storage");
    }
    // Without a cluster, no other process could use a pool.
    if (!settings.disk.is_set() && !settings.store.url) settings.memory.size_bytes = 0;
  } else if (settings.memory.size_bytes == 0 && !options.file_storage && !options.http) {
    throw app::BadInput("serve needs a pool, but --memory (memory.size) is 0");
  }
  settings.cluster.is_keeper = settings.memory.size_bytes != 0;
  // Only a leader reports every node's metrics, and an engine cannot serve the front end's calls.
  settings.cluster.seeks_lead = true;
  return settings;
}

std::optional<app::FileStorage> checked_file_storage(const ServeOptions& options) {
  if (!options.file_storage) return std::nullopt;
  const Result<std::string> path = config::Path::parse(*options.file_storage);
  if (!path) throw app::BadInput("--file-storage: " + path.message());
  const std::uint64_t size_bytes = options.file_storage_bytes;
  if (size_bytes < 1_MiB) {
    app::warn(fmt::format("--file-storage-size is only {} bytes: {}", size_bytes,
                          config::unit_hint(size_bytes)));
  }
  return app::FileStorage{*path, size_bytes};
}

std::string_view role_in(const Statistics::Cluster& cluster) {
  if (cluster.is_leader) return "leader";
  return cluster.has_leader ? "follower" : "alone";
}

/// What the line that `serve` prints once it has started reports, beside the settings.
struct Ready {
  std::string_view role;
  std::optional<std::string> http;
  std::optional<app::FileStorage> files;
  std::optional<detail::BlockPath> path;
};

template <class T>
app::Json or_null(const std::optional<T>& value) {
  return value ? app::Json(*value) : app::Json();
}

std::string ready_text(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Cluster& cluster = settings.cluster;
  std::string text = fmt::format("ready: {}", ready.role);
  if (cluster.name) text += ", cluster " + *cluster.name;
  if (cluster.listen) text += ", listen " + *cluster.listen;
  if (cluster.leader) text += ", leader " + *cluster.leader;
  if (cluster.etcd) text += fmt::format(", etcd {}", fmt::join(*cluster.etcd, ","));
  if (ready.http) text += ", http " + *ready.http;
  if (ready.files) {
    text += fmt::format(", files {} in {}", app::rounded_size(ready.files->size_bytes),
                        ready.files->folder);
  }
  text += ", memory " + app::rounded_size(settings.memory.size_bytes);
  if (settings.disk.is_set()) {
    text += fmt::format(", disk {} in {}", app::rounded_size(settings.disk.size_bytes.value_or(0)),
                        fmt::join(settings.disk.paths, " and in "));
  } else {
    text += ", no disk";
  }
  if (settings.store.url) text += ", store " + *settings.store.url;
  if (ready.path) text += ", blocks over " + core::printable(detail::in_words(*ready.path));
  return text + "\n";
}

app::Json link_of(const std::optional<detail::BlockPath>& own) {
  constexpr std::array names{"tls", "tcp", "rdma"};
  return own ? app::Json(names.at(static_cast<std::size_t>(own->path))) : app::Json();
}

std::string ready_json(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Disk& disk = settings.disk;
  return app::json_line(
      {{"role", ready.role},
       {"name", or_null(settings.cluster.name)},
       {"listen", or_null(settings.cluster.listen)},
       {"leader", or_null(settings.cluster.leader)},
       {"etcd", or_null(settings.cluster.etcd)},
       {"link", link_of(ready.path)},
       {"memory_bytes", settings.memory.size_bytes},
       {"disk", disk.is_set() ? app::Json(disk.paths.front()) : app::Json()},
       {"disks", disk.paths},
       {"disk_bytes", disk.total_bytes()},
       {"store", or_null(settings.store.url)},
       {"http", or_null(ready.http)},
       {"file_storage", ready.files ? app::Json(ready.files->folder) : app::Json()},
       {"file_storage_bytes", ready.files ? ready.files->size_bytes : 0}});
}

}  // namespace

void run_serve(const ServeOptions& options, app::StartFrontEnd start_front_end, bool json) {
  const config::Settings settings = keeper_settings(options);
  // The reader of the ready line may have exited, and a later write must not kill the node.
  std::signal(SIGPIPE, SIG_IGN);
  const StopSignal stop;

  std::optional<SpanFile> trace;
  if (options.trace_file) trace.emplace(*options.trace_file);
  // The port is bound first. If another node has it, this one fails before it touches that node's
  // files.
  Ready ready;
  std::optional<app::http::Server> server;
  if (options.http) {
    ready.http = server.emplace(app::http::ServerOptions{*options.http, options.access}).address();
  }
  const app::FrontEnd front_end = start_front_end(settings, checked_file_storage(options));
  ready.files = front_end.files;
  detail::Node& node = *front_end.node;
  if (trace) node.counters().spans->start({kept_spans}, std::chrono::system_clock::now());
  if (server) server->start(make_node_api(node, front_end.api));

  ready.path = node.block_path();
  ready.role = role_in(node.statistics().cluster);
  if (ready.files && settings.cluster.is_set() && !node.statistics().cluster.is_leader) {
    app::warn("this node does not lead, and its file storage is used only while it does");
  }
  fmt::print("{}", json ? ready_json(ready, settings) : ready_text(ready, settings));
  std::fflush(stdout);

  stop.wait();
  server.reset();
  if (const Status flushed = node.flush_all(settings.timeouts.flush); !flushed) {
    app::warn(fmt::format("not every block is on disk{}: {}",
                          settings.store.url ? " and in the store" : "", flushed.message()));
  }
  node.shutdown();
  if (trace) trace->write(events_of(node.counters().spans->stop()));
}

}  // namespace kvactor::cli
