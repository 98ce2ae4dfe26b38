#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "actors/base/actor.hpp"
#include "core/cluster/registry.hpp"
#include "messages/cluster_wire.hpp"

namespace kvactor::actors {

/// What the leader has of one cache, and the messages that it sends to nodes about it.
struct LeaderCache {
  Key identity;
  core::cluster::Registry registry;
  std::string spec_text;
  /// How many nodes have been offered it and have not answered, and who waits for them.
  std::size_t offers = 0;
  std::vector<Reply<>> attaching{};
  /// The reason given by the last node that could not open the cache.
  std::string refusal{};
  /// When a node last attached the cache, or began or ceased to use it. Time is counted in such
  /// events.
  std::uint64_t last_use = 0;
  /// Its nodes have been told to close it.
  bool is_dismissed = false;

  /// Answers those who are attaching, unless an offer is still out.
  void answer_attaches();

  [[nodiscard]] pb::Offer offer(const pb::Context& context) const;
  [[nodiscard]] pb::Dismiss dismissal() const;
  [[nodiscard]] pb::Sync sync(const pb::Context& context,
                              const core::cluster::Registry::Attachment& attachment,
                              const pb::History& history) const;
};

/// The caches that are open in a cluster, by identity.
using LeaderCaches = std::map<Key, LeaderCache>;

/// Marks the caches that must close to make room for one more, and returns them. `uses` is the
/// count that `last_use` is taken from.
std::vector<const LeaderCache*> dismiss_unused(LeaderCaches& caches, std::uint64_t uses);
/// Forgets the dismissed caches that every node has closed.
void erase_closed(LeaderCaches& caches);

}  // namespace kvactor::actors
