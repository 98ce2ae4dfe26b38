// What a runtime costs its host: CPU while idle, and memory over time.

#include <chrono>
#include <cstdint>
#include <thread>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/process/resources.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/setup.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t idle_ms = 10'000;
constexpr double idle_limit_percent = 0.1;

constexpr std::size_t operations = 1'000'000;
constexpr std::size_t churned_block_bytes = 4_KiB;
constexpr std::size_t churned_chain_blocks = 8;
constexpr std::size_t pool_blocks = 1024;

/// Makes requests with fresh keys, which take every kind of operation down its good and bad paths.
class Traffic {
 public:
  explicit Traffic(Cache cache) : cache_(std::move(cache)) {}

  [[nodiscard]] std::size_t operations() const { return operations_; }

  void serve_request() {
    const auto saved = next_chain();
    app::require_every_block(finish(cache_.save(saved, buffers(), app::long_timeout())), "a save");
    app::require_every_block(finish(cache_.match(saved, app::long_timeout())), "a match");
    app::require_every_block(finish(cache_.load(saved, buffers(), app::long_timeout())), "a load");
    app::require(finish(cache_.inspect(saved, app::long_timeout())), "an inspection");

    const auto written = next_chain();
    const auto session =
        finish(cache_.begin_write(written, *app::long_timeout().timeout, app::long_timeout()));
    app::require(session, "a reservation");
    app::require(finish(cache_.write(*session, buffers(), app::long_timeout())), "a write");
    app::require(finish(cache_.finish_write(*session, app::long_timeout())), "the end of a write");
    app::require(finish(cache_.remove(written, app::long_timeout())), "a removal");

    abandon(cache_.load(written, buffers(), app::long_timeout()));
    abandon(cache_.save(next_chain(), buffers(), app::long_timeout()));
    abandon(cache_.save(next_chain(), buffers(), {.timeout = std::chrono::microseconds(1)}));
    app::require(
        finish(cache_.begin_write(next_chain(), *app::long_timeout().timeout, app::long_timeout())),
        "an unused reservation");
  }

 private:
  template <class T>
  Result<T> finish(const Operation<T>& operation) {
    ++operations_;
    return operation.wait();
  }

  /// The caller drops the operation, whatever has become of it.
  void abandon(const Operation<Report>& /*operation*/) { ++operations_; }

  std::vector<Key> next_chain() { return numbered_chain(chains_++, churned_chain_blocks); }

  Buffers buffers() {
    return engine_.layout().select(app::shuffled_pages(churned_chain_blocks, random_));
  }

  Cache cache_;
  app::EngineMemory engine_{churned_chain_blocks, churned_block_bytes, 2};
  app::Random random_{1};
  std::uint64_t chains_ = 0;
  std::size_t operations_ = 0;
};

Row measure_idle(const Context& context) {
  context.progress("faulting the pool in");
  const Runtime runtime =
      start_prefaulted({.memory = {.size = core::pool_bytes_for(
                                       context.scaled(1_GiB / churned_block_bytes) + pool_blocks,
                                       churned_block_bytes)}},
                       0);
  // A runtime that has worked may have timers left, which a fresh one would not show.
  Traffic(open_cache(runtime, "idle", churned_block_bytes)).serve_request();
  app::wait_until_quiet();

  context.progress("idling");
  const app::Stopwatch watch;
  const double before = app::cpu_seconds();
  std::this_thread::sleep_for(std::chrono::milliseconds(context.scaled(idle_ms)));
  const double share = (app::cpu_seconds() - before) / watch.seconds();
  return limit_row("idle CPU", "% of a core", share * 100, idle_limit_percent);
}

Row measure_growth(const Context& context) {
  const Runtime runtime = start_prefaulted(
      {.memory = {.size = core::pool_bytes_for(pool_blocks, churned_block_bytes)}}, 0);
  Traffic traffic(open_cache(runtime, "busy", churned_block_bytes));
  const std::size_t measured = context.scaled(operations);
  // Long enough to fill the pool, and for the tables and the allocator to reach their sizes.
  const std::size_t warm_up = measured / 10;
  const auto resident_bytes_after = [&](std::size_t count) {
    while (traffic.operations() < count) {
      context.progress(
          fmt::format("operations: {}%", 100 * traffic.operations() / (warm_up + measured)));
      traffic.serve_request();
    }
    return app::resident_bytes();
  };

  const std::uint64_t before = resident_bytes_after(warm_up);
  const std::uint64_t after = resident_bytes_after(traffic.operations() + measured);
  return memory_row(fmt::format("resident memory after {} operations", measured), "before", after,
                    before);
}

}  // namespace

std::vector<Row> run_footprint(const Context& context) {
  return {measure_idle(context), measure_growth(context)};
}

}  // namespace kvactor::bench
