// How time and memory grow with ten times the blocks, segments or caches.

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/resources.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t growth = 10;
constexpr double growth_limit = 12;

constexpr std::size_t unit_bytes = 64;
constexpr std::size_t scaled_chain_blocks = 1000;
constexpr std::size_t block_segments = 1000;
constexpr std::size_t cache_blocks = 16;

struct Cost {
  double seconds = 0;
  /// How far the process's resident memory rose, beyond the pool and the caller's pages.
  std::uint64_t memory_bytes = 0;
};

/// An engine with one page for each block, and a fresh runtime with room for them all.
class Trial {
 public:
  Trial(std::size_t blocks, std::size_t segments)
      : block_bytes_(segments * unit_bytes),
        keys_(numbered_chain(0, blocks)),
        source_(blocks, block_bytes_, segments),
        target_(blocks, block_bytes_, segments),
        runtime_(start_prefaulted(room_for(blocks, block_bytes_), 0)) {
    for (std::size_t block = 0; block < blocks; ++block) source_.fill(block, keys_[block]);
  }

  /// Cuts the blocks into chains, and gives those to the caches in turn. It opens the caches, saves
  /// every chain, and then matches and loads each.
  Cost run(std::size_t cache_count, std::size_t blocks_per_chain) {
    const std::uint64_t before_bytes = app::reset_peak_resident_bytes();
    const app::Stopwatch watch;
    std::vector<Cache> caches;
    while (caches.size() < cache_count) {
      caches.push_back(open_cache(runtime_, fmt::to_string(caches.size()), block_bytes_));
    }
    const auto for_each_chain = [&](const app::EngineMemory& engine, const auto& call) {
      for (std::size_t first = 0; first < keys_.size(); first += blocks_per_chain) {
        call(caches[first / blocks_per_chain % cache_count],
             std::span(keys_).subspan(first, blocks_per_chain),
             segments_of(engine, first, blocks_per_chain));
      }
    };
    for_each_chain(source_, save_all);
    for_each_chain(target_, [](const Cache& cache, auto keys, Buffers buffers) {
      time_match(cache, keys);
      app::require_every_block(cache.load(keys, std::move(buffers), app::long_timeout()).wait(),
                               "a load");
    });
    const Cost cost{watch.seconds(),
                    std::max(app::peak_resident_bytes(), before_bytes + 1) - before_bytes};
    if (!std::ranges::equal(source_.bytes(), target_.bytes())) {
      throw std::runtime_error("a block was loaded with wrong bytes");
    }
    return cost;
  }

 private:
  /// The pages as lists of segments, which cost more than a paged layout.
  static Buffers segments_of(const app::EngineMemory& engine, std::size_t first,
                             std::size_t blocks) {
    Buffers buffers;
    std::vector<Segment> segments(engine.segments());
    for (std::size_t block = first; block < first + blocks; ++block) {
      for (std::size_t index = 0; index < segments.size(); ++index) {
        const auto bytes = engine.segment(block, index);
        segments[index] = {bytes.data(), bytes.size()};
      }
      buffers.add_block(segments);
    }
    return buffers;
  }

  std::size_t block_bytes_;
  std::vector<Key> keys_;
  app::EngineMemory source_;
  app::EngineMemory target_;
  Runtime runtime_;
};

struct Dimension {
  std::string_view noun;
  /// The smaller run has this many steps. Each step adds `per_step` of what `noun` names.
  std::size_t steps;
  std::size_t per_step;
  Cost (*run)(std::size_t steps);
};

constexpr std::array dimensions{
    Dimension{"blocks", 200, scaled_chain_blocks,
              [](std::size_t chains) {
                return Trial(chains * scaled_chain_blocks, 1).run(1, scaled_chain_blocks);
              }},
    Dimension{"segments", 1000, block_segments,
              [](std::size_t blocks) { return Trial(blocks, block_segments).run(1, blocks); }},
    Dimension{"caches", 400, 1,
              [](std::size_t caches) {
                return Trial(caches * cache_blocks, 1).run(caches, cache_blocks);
              }},
};

void measure(const Context& context, const Dimension& dimension, std::vector<Row>& rows) {
  const std::size_t steps = context.scaled(dimension.steps);
  const std::string name =
      fmt::format("{} {}", growth * steps * dimension.per_step, dimension.noun);
  std::array<app::Samples, 2> seconds;
  std::array<app::Samples, 2> bytes;
  Comparison comparison;
  for (const std::size_t side : {0, 1}) {
    comparison.add(seconds.at(side), [&, side] {
      const Cost cost = dimension.run(side == 0 ? growth * steps : steps);
      // The baseline is ten of the smaller run.
      const double runs = side == 0 ? 1 : growth;
      bytes.at(side).push_back(runs * static_cast<double>(cost.memory_bytes));
      return runs * cost.seconds;
    });
  }
  comparison.run(context, name);
  for (Row row :
       {latency_row("time for " + name, "ten_tenths", {seconds[0], seconds[1]}),
        memory_row("memory for " + name, "ten_tenths", std::llround(app::median(bytes[0])),
                   std::llround(app::median(bytes[1])))}) {
    rows.push_back(std::move(row).with_target(growth / growth_limit));
  }
}

}  // namespace

std::vector<Row> run_scale(const Context& context) {
  std::vector<Row> rows;
  for (const Dimension& dimension : dimensions) measure(context, dimension, rows);
  return rows;
}

}  // namespace kvactor::bench
