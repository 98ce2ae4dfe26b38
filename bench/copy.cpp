// Load and save of an 8,192-token prefix, beside memcpy of the same bytes on as many threads.

#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>

#include "bench/benchmark.hpp"
#include "bench/checked.hpp"
#include "bench/contest.hpp"
#include "bench/engine_memory.hpp"
#include "bench/shapes.hpp"
#include "bench/workbench.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

constexpr double memcpy_target = 0.8;
constexpr double submit_limit_ms = 1;

/// The seconds of every round in one direction.
struct Timings {
  Samples kvactor;
  Samples submission;
  Samples contiguous;
  Samples per_segment;
};

/// Splits `count` items evenly over threads, of which the caller's is one.
double time_on_threads(std::size_t threads, std::size_t count,
                       const std::function<void(std::size_t begin, std::size_t end)>& work) {
  const Stopwatch watch;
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
      : blocks_(blocks),
        lanes_(lanes),
        runtime_(
            start_settled(room_for(blocks, shape.block_bytes()), 2 * blocks * shape.block_bytes())),
        engine_(blocks, shape.block_bytes(), shape.layers),
        flat_(blocks * shape.block_bytes()),
        cache_(open_cache(runtime_, shape.model, shape.block_bytes(), shape.layers)) {}

  /// Computes a prefix that the cache has never seen.
  void prefill() {
    keys_ = numbered_chain(chains_++, blocks_);
    pages_ = shuffled_pages(blocks_, random_);
    for (std::size_t block = 0; block < blocks_; ++block) engine_.fill(pages_[block], keys_[block]);
  }

  double save(Samples& submission) {
    const Stopwatch watch;
    const auto operation = cache_.save(keys_, engine_.layout().select(pages_), patient());
    submission.push_back(watch.seconds());
    const auto saved = operation.wait();
    const double seconds = watch.seconds();
    require_every_block(saved, "a save");
    return seconds;
  }

  /// Into other pages than the save came from. Its check covers that save too.
  double load(Samples& submission) {
    pages_ = shuffled_pages(blocks_, random_);
    for (const std::size_t page : pages_) engine_.poison(page);
    const Stopwatch watch;
    const auto operation = cache_.load(keys_, engine_.layout().select(pages_), patient());
    submission.push_back(watch.seconds());
    const auto loaded = operation.wait();
    const double seconds = watch.seconds();
    require_every_block(loaded, "a load");
    for (std::size_t block = 0; block < blocks_; ++block) {
      if (!engine_.holds(pages_[block], keys_[block])) {
        throw std::runtime_error(fmt::format("block {} was loaded with wrong bytes", block));
      }
    }
    return seconds;
  }

  double copy_contiguous(Direction direction) {
    const auto bytes = engine_.bytes();
    return time_on_threads(lanes_, bytes.size(), [&](std::size_t begin, std::size_t end) {
      copy(direction, bytes.subspan(begin, end - begin), begin);
    });
  }

  double copy_per_segment(Direction direction) {
    const std::size_t layers = engine_.segments();
    return time_on_threads(lanes_, blocks_ * layers, [&](std::size_t begin, std::size_t end) {
      for (std::size_t index = begin; index < end; ++index) {
        const auto segment = engine_.segment(pages_[index / layers], index % layers);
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

  std::size_t blocks_;
  std::uint32_t lanes_;
  Runtime runtime_;
  EngineMemory engine_;
  /// What the baselines have in place of a pool.
  Mapping flat_;
  Cache cache_;
  Random random_{1};
  std::uint64_t chains_ = 0;
  std::vector<Key> keys_;
  std::vector<std::size_t> pages_;
};

Contest contest_of(CopyBench& bench, Direction direction, Timings& timings) {
  // kvactor runs in the middle, so that it is next to both baselines.
  Contest contest;
  contest.enter(timings.contiguous,
                [&bench, direction] { return bench.copy_contiguous(direction); });
  contest.enter(timings.kvactor, [&bench, &timings, direction] {
    return direction == Direction::load ? bench.load(timings.submission)
                                        : bench.save(timings.submission);
  });
  contest.enter(timings.per_segment,
                [&bench, direction] { return bench.copy_per_segment(direction); });
  return contest;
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
                             "ms", median(timings.submission) * 1e3, submit_limit_ms));
  }
}

}  // namespace

std::vector<Row> run_copy(const Context& context) {
  const std::uint32_t lanes = value_of(config::resolve({}), "the configuration").copy.lanes;
  std::vector<Row> rows;
  for (const Shape& shape : shapes) {
    context.progress(fmt::format("{}: faulting memory in", shape.model));
    const std::size_t blocks = context.scaled(shape.prefix_blocks());
    CopyBench bench(shape, blocks, lanes);
    Timings save_timings;
    Timings load_timings;
    Contest saves = contest_of(bench, Direction::save, save_timings);
    Contest loads = contest_of(bench, Direction::load, load_timings);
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
