#include "cli/output/status_view.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "core/observe/log.hpp"
#include "runtime/observe/metrics.hpp"

namespace kvactor::cli {
namespace {

using app::Json;
using Node = ClusterView::Node;

constexpr std::array tiers{"memory", "disk", "peer", "store"};
constexpr std::array holder_tiers{"memory", "disk"};

void absorb(const pb::Sample& sample, Node& node, ClusterView& view) {
  std::map<std::string, std::string> labels;
  for (const auto& label : sample.labels()) labels[label.name()] = core::printable(label.value());
  const auto value =
      sample.value() >= 0 && sample.value() < 1e19 ? static_cast<std::uint64_t>(sample.value()) : 0;
  const std::string& family = sample.family();
  const std::string& code = labels["code"];
  if (family == "node_info") {
    node.host = labels["host"];
    node.pid = labels["pid"];
    node.is_leader = labels["role"] == "leader";
  }
  if (family == "capacity_bytes") node.capacity_bytes[labels["tier"]] = value;
  if (family == "used_bytes") node.used_bytes[labels["tier"]] = value;
  if (family == "hit_blocks_total") node.hits[labels["tier"]] = value;
  if (family == "peer_hit_blocks_total") node.peer_hits[labels["tier"]] = value;
  if (family == "queued_operations") node.queued[labels["state"]] = value;
  if (family == "store_usable") node.is_store_usable = value != 0;
  if (family == "uploads_waiting") node.uploads_waiting = value;
  if (family == "caches") node.caches = value;
  if (family == "operations_total" && code == "sdk_timeout") node.timeouts += value;
  if (family == "operations_total" && code == "overloaded") node.refusals += value;
  if (family != "blocks_total" && family != "match_misses_total") return;

  ClusterView::Cache& cache = view.caches[labels["cache_id"]];
  cache.model = labels["cache"];
  const std::string& operation = labels["operation"];
  if (family == "match_misses_total" && labels["reason"] != "outside_window") cache.missed += value;
  if (operation == "match" && code != "skipped" && code != "miss") {
    (code == "ok" ? cache.matched : cache.missed) += value;
  }
  if (operation == "load" && code == "ok") cache.loaded += value;
  if ((operation == "save" || operation == "finish_write") && code == "ok") cache.saved += value;
}

std::uint64_t at(const ClusterView::ByLabel& values, const std::string& label) {
  const auto found = values.find(label);
  return found == values.end() ? 0 : found->second;
}

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string percent(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? "-" : fmt::format("{:.1f}%", 100 * share(part, whole));
}

std::string fill_of(const Node& node, const std::string& tier) {
  const std::uint64_t capacity_bytes = at(node.capacity_bytes, tier);
  if (capacity_bytes == 0) return "-";
  return fmt::format("{} of {}", percent(at(node.used_bytes, tier), capacity_bytes),
                     app::rounded_size(capacity_bytes));
}

/// The blocks that were loaded from each tier, and those that matches did not find.
struct Totals {
  explicit Totals(const ClusterView& view) {
    for (const Node& node : view.nodes) {
      for (const char* tier : tiers) {
        hits[tier] += at(node.hits, tier);
        blocks += at(node.hits, tier);
      }
      for (const char* tier : holder_tiers) peer_hits[tier] += at(node.peer_hits, tier);
    }
    for (const auto& [id, cache] : view.caches) missed += cache.missed;
    blocks += missed;
  }

  ClusterView::ByLabel hits;
  ClusterView::ByLabel peer_hits;
  std::uint64_t missed = 0;
  std::uint64_t blocks = 0;
};

/// The nodes share one store, so it gets a line and not a column. Empty without a store.
std::string store_line(const ClusterView& view) {
  std::uint64_t nodes = 0;
  std::uint64_t usable = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t waiting = 0;
  for (const Node& node : view.nodes) {
    if (!node.is_store_usable) continue;
    ++nodes;
    usable += *node.is_store_usable ? 1 : 0;
    used_bytes = std::max(used_bytes, at(node.used_bytes, "store"));
    capacity_bytes = std::max(capacity_bytes, at(node.capacity_bytes, "store"));
    waiting += node.uploads_waiting;
  }
  if (nodes == 0) return {};
  return fmt::format("\nstore: {}{}, usable on {} of {} node{}, {} parts waiting for upload",
                     app::rounded_size(used_bytes),
                     capacity_bytes == 0 ? "" : " of " + app::rounded_size(capacity_bytes), usable,
                     nodes, nodes == 1 ? "" : "s", app::grouped(waiting));
}

}  // namespace

ClusterView view_of(const pb::Metrics& metrics) {
  ClusterView view;
  for (const pb::NodeMetrics& each : metrics.nodes()) {
    Node& node = view.nodes.emplace_back(Node{detail::node_name(each.node())});
    for (const pb::Sample& sample : each.samples()) absorb(sample, node, view);
  }
  std::ranges::sort(view.nodes, {}, [](const Node& node) {
    return std::tuple(!node.is_leader, node.host, node.pid);
  });
  return view;
}

std::string status_text(const ClusterView& view) {
  const Totals totals(view);
  const std::string store = store_line(view);
  std::string text = fmt::format("cluster {}: {} node{}", core::printable(view.name),
                                 view.nodes.size(), view.nodes.size() == 1 ? "" : "s");
  if (view.silent_nodes != 0)
    text += fmt::format(", and {} that did not answer", view.silent_nodes);
  if (totals.blocks != 0) {
    text += fmt::format("\n{} blocks:", app::grouped(totals.blocks));
    for (const std::string tier : tiers) {
      if (tier == "store" && store.empty() && at(totals.hits, tier) == 0) continue;
      text += fmt::format(" {} from {},", percent(at(totals.hits, tier), totals.blocks), tier);
    }
    text += fmt::format(" {} missed", percent(totals.missed, totals.blocks));
  }
  if (const std::uint64_t from_peers = at(totals.hits, "peer"); from_peers != 0) {
    text +=
        fmt::format("\n{} blocks from peers: {} from the holder's memory, {} from its disk",
                    app::grouped(from_peers), percent(at(totals.peer_hits, "memory"), from_peers),
                    percent(at(totals.peer_hits, "disk"), from_peers));
  }
  text += store;

  std::vector<app::Cells> nodes{{"node", "host", "pid", "role", "memory", "disk", "caches",
                                 "running", "waiting", "timeouts", "refusals"}};
  for (const Node& node : view.nodes) {
    nodes.push_back(
        {node.id.substr(0, 8), node.host, node.pid, node.is_leader ? "leader" : "follower",
         fill_of(node, "memory"), fill_of(node, "disk"), app::grouped(node.caches),
         app::grouped(at(node.queued, "running")), app::grouped(at(node.queued, "waiting")),
         app::grouped(node.timeouts), app::grouped(node.refusals)});
  }
  text += "\n\n" + app::table("<<><>>>>>>>", nodes);
  if (view.caches.empty()) return text;

  std::vector<app::Cells> caches{
      {"cache", "hit ratio", "matched", "missed", "loaded", "saved", "model"}};
  for (const auto& [id, cache] : view.caches) {
    caches.push_back({id.substr(0, 8), percent(cache.matched, cache.matched + cache.missed),
                      app::grouped(cache.matched), app::grouped(cache.missed),
                      app::grouped(cache.loaded), app::grouped(cache.saved), cache.model});
  }
  return text + "\n" + app::table("<>>>>><", caches);
}

std::string status_json(const ClusterView& view) {
  const Totals totals(view);
  Json json{{"cluster", view.name},
            {"leader", nullptr},
            {"silent_nodes", view.silent_nodes},
            {"missed_blocks", totals.missed},
            {"nodes", Json::array()},
            {"caches", Json::array()}};
  for (const char* tier : tiers) {
    json["hits"][tier] = at(totals.hits, tier);
    json["hit_ratio"][tier] = share(at(totals.hits, tier), totals.blocks);
  }
  for (const char* tier : holder_tiers) json["peer_hits"][tier] = at(totals.peer_hits, tier);
  for (const Node& node : view.nodes) {
    if (node.is_leader) json["leader"] = node.id;
    json["nodes"].push_back(
        {{"id", node.id},
         {"host", node.host},
         {"pid", std::strtoll(node.pid.c_str(), nullptr, 10)},
         {"role", node.is_leader ? "leader" : "follower"},
         {"capacity_bytes", node.capacity_bytes},
         {"used_bytes", node.used_bytes},
         {"hits", node.hits},
         {"peer_hits", node.peer_hits},
         {"queued_operations", node.queued},
         {"caches", node.caches},
         {"timeouts", node.timeouts},
         {"refusals", node.refusals},
         {"store_usable", node.is_store_usable ? Json(*node.is_store_usable) : Json()},
         {"uploads_waiting", node.uploads_waiting}});
  }
  for (const auto& [id, cache] : view.caches) {
    json["caches"].push_back({{"id", id},
                              {"model", cache.model},
                              {"hit_ratio", share(cache.matched, cache.matched + cache.missed)},
                              {"matched_blocks", cache.matched},
                              {"missed_blocks", cache.missed},
                              {"loaded_blocks", cache.loaded},
                              {"saved_blocks", cache.saved}});
  }
  return app::json_line(json);
}

}  // namespace kvactor::cli
