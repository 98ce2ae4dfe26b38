#include "cli/replay/replay_setup.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "app/input/bad_input.hpp"
#include "app/input/configuration.hpp"
#include "app/output/figures.hpp"
#include "app/process/resources.hpp"
#include "cli/output/span_file.hpp"
#include "core/model/limits.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/geometry.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

/// Traces in this format have an id for this many tokens.
constexpr std::uint32_t block_tokens = 512;

void check_block_shape(const Trace& trace, const ReplayOptions& options) {
  check_block_bytes(options.block_bytes);
  if (options.segments > options.block_bytes) {
    throw app::BadInput(fmt::format("--segments: a block of {} bytes cannot have {} segments",
                                    options.block_bytes, options.segments));
  }
  const std::uint64_t segments = options.segments * std::max<std::size_t>(trace.longest_chain(), 1);
  if (segments > core::max_segments) {
    throw app::BadInput(
        fmt::format("--segments: the longest request would have {}, more than the limit of {}",
                    segments, core::max_segments));
  }
}

// Allocating too much would not fail at once: the kernel would kill this process, or another, much
// later.
void check_memory(std::uint64_t pool_bytes, std::uint64_t buffer_bytes, std::uint64_t nodes) {
  auto free_bytes = app::available_bytes();
  if (free_bytes) *free_bytes /= nodes;
  if (!free_bytes || (pool_bytes <= *free_bytes && buffer_bytes <= *free_bytes - pool_bytes))
    return;
  throw app::BadInput(fmt::format(
      "the pool ({}) and the buffers for the longest request ({}) need more than the {} of memory "
      "that is free{}: lower --block-bytes, --capacity-blocks or --memory",
      app::rounded_size(pool_bytes), app::rounded_size(buffer_bytes),
      app::rounded_size(*free_bytes), nodes > 1 ? " for each node" : ""));
}

}  // namespace

void check_block_bytes(std::uint64_t block_bytes) {
  if (block_bytes <= core::max_part_bytes) return;
  throw app::BadInput(fmt::format("--block-bytes: {} is more than the limit of {}",
                                  config::format_size(block_bytes),
                                  config::format_size(core::max_part_bytes)));
}

config::Settings replay_settings(const Trace& trace, const ReplayOptions& options) {
  check_block_shape(trace, options);
  Config config = options.config;
  if (options.capacity_blocks) {
    const std::uint64_t distinct_blocks = std::max<std::size_t>(trace.distinct_blocks(), 1);
    config.memory.max_blocks = options.capacity_blocks;
    config.memory.size = core::pool_bytes_for(std::min(*options.capacity_blocks, distinct_blocks),
                                              options.block_bytes);
  }
  config::Settings settings = app::checked_settings(config);
  if (settings.memory.size_bytes == 0 && !settings.cluster.is_set()) {
    throw app::BadInput(
        "--memory (memory.size): 0 is no pool, which needs a configured cluster that has one");
  }
  check_memory(settings.memory.size_bytes, trace.longest_chain() * options.block_bytes,
               options.nodes.value_or(1));
  return settings;
}

ReplayTarget start_replay_target(const config::Settings& settings, const ReplayOptions& options) {
  Runtime runtime(app::accepted(detail::Node::start(settings)));
  if (options.trace_file) app::require_accepted(runtime.start_tracing({kept_spans}));
  CacheSpec spec{.model = "replay", .dtype = "bytes", .block_tokens = block_tokens};
  // A block's bytes depend on how it is cut up, and a disk keeps them for the next replay.
  spec.layout = fmt::format("{} segments", options.segments);
  spec.parts.push_back({"kv", options.block_bytes});
  Cache cache = app::accepted(runtime.open(spec));
  const core::Geometry pool(settings.memory.size_bytes);
  const core::Fit block = pool.fit(options.block_bytes);
  const core::Budget budget(settings.memory.size_bytes);
  return {std::move(runtime), std::move(cache),
          std::min(core::Budget::spills_parts(settings.memory.max_blocks),
                   budget.spills_bytes() / block.slot_bytes / block.slots)};
}

ReplayTarget start_replay_target(const Trace& trace, const ReplayOptions& options) {
  return start_replay_target(replay_settings(trace, options), options);
}

}  // namespace kvactor::cli
