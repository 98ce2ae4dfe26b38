#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor {

/// What became of each block of a call.
struct Report {
  /// How many blocks come before the first miss or failure, skipped ones included: after a match or
  /// a load, the prefill can start there. For a sliding window, the end of the window.
  std::size_t blocks = 0;
  /// One for each key.
  std::vector<Code> codes{};

  [[nodiscard]] std::size_t count(Code code) const noexcept {
    return static_cast<std::size_t>(std::count(codes.begin(), codes.end(), code));
  }
};

enum class PartState : std::uint8_t { absent, being_written, stored };

/// The nearest place that has a part, as seen from the node that asks.
enum class Tier : std::uint8_t {
  none,    ///< It is not stored.
  memory,  ///< A pool on this host: this node's or a neighbour's.
  disk,    ///< Only the disk of a node on this host.
  peer,    ///< Only another host, or a neighbour whose index cannot be read at the moment.
  store,   ///< Only the store.
};

/// The state of each part of each block, and where it is.
struct Inspection {
  /// The parts that were asked about, in the order of `CacheSpec::parts`.
  std::vector<std::string> parts{};
  /// A row of `parts.size()` states for each key. Empty after a failure.
  std::vector<PartState> states{};
  /// One for each of `states`. It is `none` unless the state is `stored`.
  std::vector<Tier> tiers{};
  /// For each key: `none` if it was skipped or a part that was asked about is not stored, and
  /// otherwise the farthest tier of those parts.
  std::vector<Tier> block_tiers{};

  /// `part` is an index into `parts`. A block or part that is out of range is `absent`.
  [[nodiscard]] PartState state(std::size_t block, std::size_t part = 0) const noexcept {
    const std::size_t index = block * parts.size() + part;
    return part < parts.size() && index < states.size() ? states[index] : PartState::absent;
  }
  /// Like `state`. A block or part that is out of range is in `none`.
  [[nodiscard]] Tier tier(std::size_t block, std::size_t part = 0) const noexcept {
    const std::size_t index = block * parts.size() + part;
    return part < parts.size() && index < tiers.size() ? tiers[index] : Tier::none;
  }
};

/// The result of `flush`.
struct Flushed {
  /// Parts that have left this cache before the disk had them, since its last flush.
  std::uint64_t dropped_parts = 0;
};

/// The period between two resets of a cache.
struct Epoch {
  /// Starts at 0, and each `reset` raises it. It survives a restart, unless the disk tier has
  /// replaced all its contents while the cache was not open.
  std::uint64_t counter = 0;
};

}  // namespace kvactor
