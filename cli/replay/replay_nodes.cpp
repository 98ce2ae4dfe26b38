#include <deque>
#include <filesystem>
#include <type_traits>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "app/process/child.hpp"
#include "app/process/scratch_folder.hpp"
#include "cli/output/span_file.hpp"
#include "cli/replay/replay.hpp"

// A node says that it is free with an empty message. It is answered with a request's index, or with
// an empty message at the end. Then it sends its statistics, and its spans when it is asked. It
// stays until the parent hangs up.

namespace kvactor::cli {
namespace {

/// Calls `visit` with each field of the report that adds up over nodes.
template <class Visit>
void for_each_sum(ReplayStats& stats, Visit visit) {
  Statistics::Disk& disk = stats.disk;
  for (std::uint64_t* count :
       {&stats.requests, &stats.blocks, &stats.hit_blocks, &stats.disk_hit_blocks,
        &stats.peer_hit_blocks, &stats.peer_disk_hit_blocks, &stats.wrong_blocks,
        &stats.no_space_blocks, &disk.used_bytes, &disk.spills_written, &disk.spills_failed,
        &disk.spills_dropped, &disk.spills_declined, &disk.parts_rewritten}) {
    visit(*count);
  }
  Statistics::Store& store = stats.store;
  for (std::uint64_t* count :
       {&stats.store_hit_blocks, &store.requests, &store.errors, &store.uploads_written,
        &store.uploads_failed, &store.uploads_dropped}) {
    visit(*count);
  }
  visit(stats.flush_error);
  visit(disk.uses_io_uring);
  visit(disk.uses_direct_io);
  for (CallStats* calls : {&stats.matches, &stats.loads, &stats.saves}) {
    visit(calls->copied_bytes);
    visit(calls->seconds);
  }
}

std::string encode(ReplayStats stats) {
  nlohmann::json fields;
  for_each_sum(stats, [&](const auto& field) { fields.push_back(field); });
  return fields.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void add_encoded(ReplayStats& total, std::string_view encoded) {
  const auto fields = nlohmann::json::parse(encoded);
  auto next = fields.begin();
  for_each_sum(total, [&]<class T>(T& field) {
    const T more = *next++;
    if constexpr (std::is_same_v<T, app::Samples>) {
      field.insert(field.end(), more.begin(), more.end());
    } else if constexpr (std::is_same_v<T, bool>) {
      field |= more;
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (field.empty()) field = more;
    } else {
      field += more;
    }
  });
}

config::Settings settings_of_node(config::Settings settings, std::size_t index) {
  for (std::string& path : settings.disk.paths) path += fmt::format("/node-{}", index);
  config::Settings::Cluster& cluster = settings.cluster;
  if (index > 0 && cluster.listen) {
    if (!cluster.leader && !cluster.etcd) cluster.leader = cluster.listen;
    cluster.listen = cluster.listen->substr(0, cluster.listen->rfind(':')) + ":0";
  }
  return settings;
}

void run_node(const Trace& trace, const config::Settings& settings, const ReplayOptions& options,
              const app::Channel& parent) {
  const ReplayTarget target = start_replay_target(settings, options);
  const auto next = [&]() -> std::optional<std::size_t> {
    parent.send({});
    const std::string turn = parent.receive().value_or("");
    if (turn.empty()) return std::nullopt;
    return std::stoul(turn);
  };
  parent.send(encode(replay(trace, target, options.segments, next)));
  if (parent.receive()) parent.send(events_of(*target.runtime.stop_tracing()));
  (void)parent.receive();
}

ReplayStats replay_round_robin(const Trace& trace, std::deque<app::Child>& nodes) {
  app::Progress progress;
  const app::Stopwatch watch;
  const NextRequest next = every_request(trace, progress);
  while (const auto request = next()) {
    app::Child& node = nodes[*request % nodes.size()];
    node.send(std::to_string(*request));
    node.receive();
  }
  ReplayStats total;
  for (const app::Child& node : nodes) node.send({});
  for (app::Child& node : nodes) add_encoded(total, node.receive());
  total.seconds = watch.seconds();
  return total;
}

}  // namespace

ReplayStats replay_on_nodes(const Trace& trace, const ReplayOptions& options, std::string& events) {
  config::Settings settings = replay_settings(trace, options);
  std::optional<app::ScratchFolder> folder;
  if (!settings.cluster.is_set()) {
    settings.cluster.folder = folder.emplace(std::filesystem::temp_directory_path()).path();
    settings.cluster.name = fmt::format("replay-{}", getpid());
  }

  std::deque<app::Child> nodes;
  for (std::size_t index = 0; index < options.nodes.value_or(1); ++index) {
    app::Child& node =
        nodes.emplace_back(fmt::format("node {}", index), [&](const app::Channel& parent) {
          run_node(trace, settings_of_node(settings, index), options, parent);
        });
    node.receive();
  }
  ReplayStats total = replay_round_robin(trace, nodes);
  for (app::Child& node : nodes) {
    node.send({});
    events += node.receive();
  }
  // The first node is the one that may lead, and the others would warn of its loss.
  for (; !nodes.empty(); nodes.pop_back()) nodes.back().finish();
  return total;
}

}  // namespace kvactor::cli
