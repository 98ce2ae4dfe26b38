// Load and save of an 8,192-token prefix, beside memcpy of the same bytes on as many threads.

#include <cstdint>
#include <cstring>
#include <functional>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/prefix.hpp"
#include "bench/harness/setup.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

constexpr double memcpy_target = 0.85;
constexpr double submit_limit_ms = 1;

/// The seconds of every round in one direction.
struct Timings {
  app::Samples kvactor;
  app::Samples submission;
  app::Samples contiguous;
  app::Samples per_segment;
};

/// Splits `count` items evenly over threads, of which the caller's is one.
double time_on_threads(std::size_t threads, std::size_t count,
                       const std::function<void(std::size_t begin, std::size_t end)>& work) {
  const app::Stopwatch watch;
  {
    std::vector<std::jthread> others;
    for (std::size_t thread = 1; thread < threads; ++thread) {
      others.emplace_back(work, count * thread / threads, count * (thread + 1) / threads);
    }
    work(0, count / threads);
  }
  return watch.seconds();
}

/// A cache with room for exactly one prefix, so that each save has to evict the one before.
class CopyBench {
 public:
  CopyBench(const Shape& shape, std::size_t blocks, std::uint32_t lanes)
      : lanes_(lanes),
        runtime_(start_prefaulted(room_for(blocks, shape.block_bytes()),
                                  2 * blocks * shape.block_bytes())),
        prefix_(shape, blocks),
        flat_(prefix_.size_bytes()),
        cache_(prefix_.open(runtime_)) {}

  void prefill() { prefix_.prefill(); }

  Prefix::Timing copy_by_cache(Direction direction) {
    return direction == Direction::load ? prefix_.load(cache_) : prefix_.save(cache_);
  }

  double copy_contiguous(Direction direction) {
    const auto bytes = prefix_.engine().bytes();
    return time_on_threads(lanes_, bytes.size(), [&](std::size_t begin, std::size_t end) {
      copy(direction, bytes.subspan(begin, end - begin), begin);
    });
  }

  double copy_per_segment(Direction direction) {
    const std::size_t layers = prefix_.engine().segments();
    return time_on_threads(
        lanes_, prefix_.blocks() * layers, [&](std::size_t begin, std::size_t end) {
          for (std::size_t index = begin; index < end; ++index) {
            const auto segment =
                prefix_.engine().segment(prefix_.page_of(index / layers), index % layers);
            copy(direction, segment, index * segment.size());
          }
        });
  }

 private:
  void copy(Direction direction, std::span<std::byte> engine, std::size_t flat_offset) const {
    std::byte* flat = flat_.bytes().data() + flat_offset;
    if (direction == Direction::load) {
      std::memcpy(engine.data(), flat, engine.size());
    } else {
      std::memcpy(flat, engine.data(), engine.size());
    }
  }

  std::uint32_t lanes_;
  Runtime runtime_;
  Prefix prefix_;
  /// What the baselines have in place of a pool.
  app::Mapping flat_;
  Cache cache_;
};

Comparison comparison_of(CopyBench& bench, Direction direction, Timings& timings) {
  // kvactor runs in the middle, so that it is next to both baselines.
  Comparison comparison;
  comparison.add(timings.contiguous,
                 [&bench, direction] { return bench.copy_contiguous(direction); });
  comparison.add(timings.kvactor, [&bench, &timings, direction] {
    const Prefix::Timing timing = bench.copy_by_cache(direction);
    timings.submission.push_back(timing.submission_seconds);
    return timing.seconds;
  });
  comparison.add(timings.per_segment,
                 [&bench, direction] { return bench.copy_per_segment(direction); });
  return comparison;
}

void add_rows(std::vector<Row>& rows, std::string_view verb, const Shape& shape, std::size_t blocks,
              const Timings& timings) {
  const std::string name = fmt::format("{} {}", verb, shape.model);
  const auto bytes = static_cast<double>(blocks * shape.block_bytes());
  rows.push_back(throughput_row(name, "memcpy", {timings.kvactor, timings.contiguous}, bytes));
  rows.back().target = memcpy_target;
  rows.push_back(
      throughput_row(name, "memcpy_per_segment", {timings.kvactor, timings.per_segment}, bytes));
  if (shape == small_segments) {
    rows.push_back(limit_row(fmt::format("submit {} of {} segments", verb, blocks * shape.layers),
                             "ms", app::median(timings.submission) * 1e3, submit_limit_ms));
  }
}

}  // namespace

std::vector<Row> run_copy(const Context& context) {
  const std::uint32_t lanes = app::value_of(config::resolve({}), "the configuration").copy.lanes;
  std::vector<Row> rows;
  for (const Shape& shape : shapes) {
    context.progress(fmt::format("{}: faulting memory in", shape.model));
    const std::size_t blocks = context.scaled(shape.prefix_blocks());
    CopyBench bench(shape, blocks, lanes);
    Timings save_timings;
    Timings load_timings;
    Comparison saves = comparison_of(bench, Direction::save, save_timings);
    Comparison loads = comparison_of(bench, Direction::load, load_timings);
    while (loads.pairs() < min_pairs) {
      context.progress(fmt::format("{}: {} of {} pairs", shape.model, loads.pairs(), min_pairs));
      bench.prefill();
      saves.run_round();
      loads.run_round();
    }
    add_rows(rows, "load", shape, blocks, load_timings);
    add_rows(rows, "save", shape, blocks, save_timings);
  }
  return rows;
}

}  // namespace kvactor::bench
