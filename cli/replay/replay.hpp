#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "app/output/progress.hpp"
#include "app/output/samples.hpp"
#include "cli/replay/replay_setup.hpp"
#include "cli/replay/trace.hpp"

namespace kvactor::cli {

/// The statistics of one kind of call: matches, loads or saves.
struct CallStats {
  /// From each call to its completion.
  app::Samples seconds;
  std::uint64_t copied_bytes = 0;
};

struct ReplayStats {
  std::uint64_t requests = 0;
  std::uint64_t blocks = 0;
  /// The blocks that were loaded, whether their bytes were right or wrong.
  std::uint64_t hit_blocks = 0;
  /// These three are parts of `hit_blocks`. The other hits were in the node's own memory.
  std::uint64_t disk_hit_blocks = 0;
  std::uint64_t peer_hit_blocks = 0;
  std::uint64_t store_hit_blocks = 0;
  /// The part of `peer_hit_blocks` that a holder has read from its disk.
  std::uint64_t peer_disk_hit_blocks = 0;
  std::uint64_t wrong_blocks = 0;
  /// The blocks that were left out of a save because their chain was larger than the cache.
  std::uint64_t no_space_blocks = 0;
  /// The disk's and the store's statistics at the end, after a flush.
  Statistics::Disk disk;
  Statistics::Store store;
  /// Why that flush has failed, or empty.
  std::string flush_error;
  double seconds = 0;
  CallStats matches;
  CallStats loads;
  CallStats saves;

  [[nodiscard]] double hit_ratio() const noexcept {
    return blocks == 0 ? 0 : static_cast<double>(hit_blocks) / static_cast<double>(blocks);
  }
};

/// Serves each request as an engine would: match, load and check the prefix, compute and save the
/// rest. The cache has one part, which the engine keeps in `segments` pieces. Throws if a call
/// fails.
ReplayStats replay(const Trace& trace, const ReplayTarget& target, std::size_t segments);

/// Returns the index of the request to serve next, or nothing at the end.
using NextRequest = std::function<std::optional<std::size_t>()>;

/// Replays only the requests that `next` names.
ReplayStats replay(const Trace& trace, const ReplayTarget& target, std::size_t segments,
                   const NextRequest& next);

/// Names all requests of the trace in order, and shows the progress on stderr.
NextRequest every_request(const Trace& trace, app::Progress& progress);

/// Plays the trace on `options.nodes` processes of one cluster, which take the requests in turn,
/// and adds up their statistics. It forks, so no runtime may have started. Throws if a node fails.
/// It adds their spans to `events`.
ReplayStats replay_on_nodes(const Trace& trace, const ReplayOptions& options, std::string& events);

}  // namespace kvactor::cli
