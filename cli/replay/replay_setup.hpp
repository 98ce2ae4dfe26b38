#pragma once

#include <cstdint>
#include <optional>

#include "cli/replay/trace.hpp"
#include "kvactor/runtime.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// The cache that a trace is replayed against.
struct ReplayOptions {
  Config config{};
  /// Room for exactly this many blocks. It decides the pool's size, whatever `config` says.
  std::optional<std::uint64_t> capacity_blocks{};
  std::uint64_t block_bytes = 4_KiB;
  std::uint64_t segments = 1;
  /// Processes that take the requests in turn, each with all the room given here.
  std::optional<std::uint64_t> nodes{};
  std::optional<std::string> trace_file{};
};

struct ReplayTarget {
  Runtime runtime;
  Cache cache;
  /// How many blocks may wait to be written to the store before any is at risk of eviction.
  std::uint64_t safe_spills = 0;
};

/// Throws `BadInput` if no cache could have blocks of this size.
void check_block_bytes(std::uint64_t block_bytes);

/// Resolves the options. Throws `BadInput` if they cannot work, or if the pools and the buffers for
/// the longest request would not fit in this machine's free memory.
config::Settings replay_settings(const Trace& trace, const ReplayOptions& options);

/// Starts a runtime with such settings, and opens the replay's cache.
ReplayTarget start_replay_target(const config::Settings& settings, const ReplayOptions& options);
ReplayTarget start_replay_target(const Trace& trace, const ReplayOptions& options);

}  // namespace kvactor::cli
