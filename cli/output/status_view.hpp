#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/metrics.pb.h"

namespace kvactor::cli {

/// What `kvactor status` shows. Its strings are safe to print on a terminal.
struct ClusterView {
  using ByLabel = std::map<std::string, std::uint64_t>;

  struct Node {
    std::string id;
    std::string host{};
    std::string pid{};
    bool is_leader = false;
    /// These three are by tier.
    ByLabel capacity_bytes{};
    ByLabel used_bytes{};
    ByLabel hits{};
    /// The hits of tier `peer`, by the holder's tier.
    ByLabel peer_hits{};
    ByLabel queued{};
    std::uint64_t caches = 0;
    std::uint64_t timeouts = 0;
    std::uint64_t refusals = 0;
    /// Unset for a node without a store.
    std::optional<bool> is_store_usable{};
    std::uint64_t uploads_waiting = 0;
  };

  /// A cache's counts, summed over the nodes whose callers have it open.
  struct Cache {
    std::string model;
    std::uint64_t matched = 0;
    std::uint64_t missed = 0;
    std::uint64_t loaded = 0;
    std::uint64_t saved = 0;
  };

  std::string name;
  /// The leader comes first.
  std::vector<Node> nodes;
  std::uint64_t silent_nodes = 0;
  /// The key is the cache's id.
  std::map<std::string, Cache> caches;
};

ClusterView view_of(const pb::Metrics& metrics);

std::string status_text(const ClusterView& view);
std::string status_json(const ClusterView& view);

}  // namespace kvactor::cli
