// The disk tier's loads and spills beside fio, and its start beside saves to memory.

#include <stdexcept>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/process/scratch_folder.hpp"
#include "bench/baselines/fio.hpp"
#include "bench/baselines/tool.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/prefix.hpp"
#include "bench/harness/setup.hpp"
#include "core/disk/write/spiller.hpp"
#include "core/pool/budget.hpp"

namespace kvactor::bench {
namespace {

using Rows = std::vector<Row>;

constexpr double fio_target = 0.9;
constexpr double reopen_target = 0.5;

constexpr std::size_t reopened_blocks = 1'000'000;
constexpr std::size_t tiny_chain_blocks = 1000;

/// Large enough for the deepest reads, and at the full scale smaller than a prefix.
constexpr std::uint64_t reading_pool_bytes = 8 * core::Budget::max_reads_bytes + 16_MiB;

Config with_disk(Config config, const app::ScratchFolder& folder, std::uint64_t size_bytes) {
  config.disk = {.path = folder.path(), .size = std::max<std::uint64_t>(size_bytes, 64_MiB)};
  return config;
}

void require_flushed(const Cache& cache) {
  if (app::value_of(cache.flush(app::long_timeout()).wait(), "a flush").dropped_parts == 0) return;
  throw std::runtime_error("blocks were evicted before they reached the disk");
}

/// Compares `ours` with fio. fio's first run, which is not counted, also lays its file out.
Rows against_fio(const Context& context, const std::string& name, const Comparison::Trial& ours,
                 FioJob job, const Statistics::Disk& disk) {
  job.uses_io_uring = disk.uses_io_uring;
  job.uses_direct_io = disk.uses_direct_io;
  FioJob tuned = job;
  tuned.uses_huge_pages = true;
  const auto [fio, kvactor, tuned_fio] = compare(
      context, name, [&] { return run_fio(job); }, ours, [&] { return run_fio(tuned); });
  const auto bytes = static_cast<double>(job.total_bytes);
  return {throughput_row(name, "fio", {kvactor, fio}, bytes).with_target(fio_target),
          throughput_row(name, "fio_huge_pages", {kvactor, tuned_fio}, bytes)};
}

/// Each load runs on a new runtime, so that every block comes from disk. The blocks were saved in
/// another order, so that each needs a read of its own.
Rows measure_load(const Context& context, const Shape& shape) {
  const app::ScratchFolder folder(context.folder);
  Prefix prefix(shape, context.scaled(1_GiB / shape.block_bytes()));
  const std::uint64_t disk_bytes = 2 * prefix.size_bytes();
  prefix.prefill();
  Statistics::Disk disk;
  {
    const Runtime runtime = start_prefaulted(
        with_disk(room_for(prefix.blocks(), shape.block_bytes()), folder, disk_bytes), 0);
    const Cache cache = prefix.open(runtime);
    prefix.save(cache);
    require_flushed(cache);
    disk = runtime.statistics().disk;
  }
  prefix.shuffle_keys();

  const auto load = [&] {
    const Runtime runtime = start_prefaulted(
        with_disk({.memory = {.size = reading_pool_bytes}}, folder, disk_bytes), 0);
    return prefix.load(prefix.open(runtime)).seconds;
  };
  const std::uint64_t depth = core::divide_up(core::Budget::max_reads_bytes, shape.block_bytes());
  return against_fio(
      context, fmt::format("load {}", shape.model), load,
      {folder.path(), Direction::load, prefix.size_bytes(), shape.block_bytes(), depth}, disk);
}

/// Times a save until it is durable, on a disk that is full and must drop old blocks.
Rows measure_spill(const Context& context, const Shape& shape) {
  const app::ScratchFolder folder(context.folder);
  Prefix prefix(shape, context.scaled(shape.prefix_blocks()));
  const Runtime runtime =
      start_prefaulted(with_disk(room_for(2 * prefix.blocks(), shape.block_bytes()), folder,
                                 3 * prefix.size_bytes()),
                       0);
  const Cache cache = prefix.open(runtime);
  const auto spill = [&] {
    prefix.prefill();
    const app::Stopwatch watch;
    prefix.save(cache);
    require_flushed(cache);
    return watch.seconds();
  };
  for (int filling = 0; filling < 2; ++filling) spill();
  return against_fio(context, fmt::format("spill {}", shape.model), spill,
                     {folder.path(), Direction::save, prefix.size_bytes(), shape.block_bytes(),
                      core::disk::Placer::max_writes},
                     runtime.statistics().disk);
}

/// Times a start from disk until the last chain matches, beside saving the same chains to memory.
Row measure_reopen(const Context& context) {
  const app::ScratchFolder folder(context.folder);
  std::vector<std::vector<Key>> chains(context.scaled(reopened_blocks / tiny_chain_blocks));
  for (std::size_t i = 0; i < chains.size(); ++i) chains[i] = numbered_chain(i, tiny_chain_blocks);
  const std::size_t blocks = chains.size() * tiny_chain_blocks;
  const Config in_memory{.memory = {.size = core::pool_bytes_for(blocks, TinyBlocks::block_bytes)}};
  const Config on_disk = with_disk(in_memory, folder, 1_GiB);
  const app::EngineMemory engine(tiny_chain_blocks, TinyBlocks::block_bytes, 1);

  const auto save = [&](const Config& config) {
    const Runtime runtime = start_prefaulted(config, 0);
    const Cache cache = TinyBlocks::open(runtime);
    const auto buffers =
        Buffers::contiguous(engine.bytes().data(), tiny_chain_blocks, TinyBlocks::block_bytes);
    const app::Stopwatch watch;
    for (const auto& keys : chains) save_all(cache, keys, buffers);
    const double seconds = watch.seconds();
    require_flushed(cache);
    return seconds;
  };
  const auto reopen = [&] {
    const app::Stopwatch watch;
    const Runtime runtime = app::value_of(Runtime::start(on_disk), "starting the runtime");
    const Cache cache = TinyBlocks::open(runtime);
    app::require_every_block(cache.match(chains.back(), app::long_timeout()).wait(), "a match");
    const double seconds = watch.seconds();
    for (const auto& keys : chains) time_match(cache, keys);
    return seconds;
  };

  save(on_disk);
  const auto [reopening, saving] =
      compare(context, "reopen", reopen, [&] { return save(in_memory); });
  return latency_row(fmt::format("reopen {} blocks", blocks), "save_to_memory", {reopening, saving})
      .with_target(reopen_target);
}

}  // namespace

std::vector<Row> run_disk(const Context& context) {
  std::vector<Row> rows;
  if (is_on_path("fio")) {
    for (const Rows& more :
         {measure_load(context, large_segments), measure_load(context, small_segments),
          measure_spill(context, large_segments)}) {
      rows.insert(rows.end(), more.begin(), more.end());
    }
  } else {
    context.warn("fio is not installed, so the rows of loads and spills are skipped");
  }
  rows.push_back(measure_reopen(context));
  return rows;
}

}  // namespace kvactor::bench
