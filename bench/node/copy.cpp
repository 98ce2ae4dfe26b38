// Load and save of an 8,192-token prefix, beside memcpy of the same bytes on as many threads.

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/copy_comparison.hpp"
#include "bench/harness/prefix.hpp"
#include "bench/harness/setup.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

constexpr double memcpy_target = 0.85;
constexpr double submit_limit_ms = 1;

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

  double copy_by_cache(Direction direction) {
    const Prefix::Timing timing =
        direction == Direction::load ? prefix_.load(cache_) : prefix_.save(cache_);
    submission_seconds_[direction].push_back(timing.submission_seconds);
    return timing.seconds;
  }

  [[nodiscard]] double median_submission_seconds(Direction direction) const {
    return app::median(submission_seconds_.at(direction));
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
  std::map<Direction, app::Samples> submission_seconds_;
};

}  // namespace

std::vector<Row> run_copy(const Context& context) {
  const std::uint32_t lanes = app::value_of(config::resolve({}), "the configuration").copy.lanes;
  std::vector<Row> rows;
  for (const Shape& shape : shapes) {
    context.progress(fmt::format("{}: faulting memory in", shape.model));
    const std::size_t blocks = context.scaled(shape.prefix_blocks());
    CopyBench bench(shape, blocks, lanes);
    const auto [loads, saves] = compare_copies(context, shape.model, bench);
    const auto add_rows = [&](Direction direction, const char* verb, const CopyTimings& timings) {
      timings.add_rows(rows, fmt::format("{} {}", verb, shape.model), "memcpy",
                       static_cast<double>(blocks * shape.block_bytes()), memcpy_target);
      if (shape != small_segments) return;
      rows.push_back(limit_row(fmt::format("submit {} of {} segments", verb, blocks * shape.layers),
                               "ms", bench.median_submission_seconds(direction) * 1e3,
                               submit_limit_ms));
    };
    add_rows(Direction::load, "load", loads);
    add_rows(Direction::save, "save", saves);
  }
  return rows;
}

}  // namespace kvactor::bench
