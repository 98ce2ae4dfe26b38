#pragma once

// What the two halves of `bench peer` share.

#include <optional>
#include <span>
#include <vector>

#include "bench/baselines/perftest.hpp"
#include "bench/baselines/redis.hpp"
#include "bench/benchmarks.hpp"
#include "bench/peer/other_node.hpp"

namespace kvactor::bench {

/// The benchmark's other processes, which are forked while this one still has a single thread.
struct Processes {
  OtherNode leader{"the leader"};
  OtherNode follower{"the follower"};
  /// Each is empty if its program is missing.
  std::optional<Perftest> perftest{};
  std::optional<Redis> redis{};
};

/// Waits until the keys match, since a save may return before the leader has heard of it. Throws
/// after a minute.
void wait_until_found(const Cache& cache, std::span<const Key> keys);

std::vector<Row> measure_peer_loads(const Context& context, Processes& others);

}  // namespace kvactor::bench
