#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/model/limits.hpp"
#include "kvactor/key.hpp"

namespace kvactor::core::cluster {

/// A cluster keeps this many caches open, or more if they are in use. That is below a node's limit,
/// so that a new cache does not wait for an old one to close.
inline constexpr std::size_t caches_kept = max_offered_caches / 8 * 7;

/// What the leader knows of an open cache.
struct KeptCache {
  Key identity;
  /// Whether a caller on any node has it open.
  bool is_used = false;
  /// Whether no node holds a block of it.
  bool is_empty = false;
  /// How many times any cache has been opened or released since this one last was.
  std::uint64_t age = 0;
};

/// Picks the unused caches to close in order to make room for one more: those that have been empty
/// for a while, and then the oldest.
std::vector<Key> caches_to_close(std::vector<KeptCache> kept);

}  // namespace kvactor::core::cluster
