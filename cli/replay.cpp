#include "cli/replay.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include <fmt/format.h>

#include "bench/checked.hpp"
#include "bench/engine_memory.hpp"
#include "bench/workbench.hpp"
#include "cli/progress.hpp"

namespace kvactor::cli {
namespace {

class Engine {
 public:
  Engine(Cache cache, std::size_t pages, std::size_t segments, ReplayStats& stats)
      : cache_(std::move(cache)),
        block_bytes_(cache_.spec().parts.at(0).size_bytes),
        memory_(pages, block_bytes_, segments),
        stats_(stats) {
    bench::Random random(1);
    pages_ = bench::shuffled_pages(pages, random);
  }

  void serve(std::span<const Key> keys) {
    ++stats_.requests;
    stats_.blocks += keys.size();
    if (keys.empty()) return;
    const std::size_t matched = match(keys);
    const std::size_t loaded = matched == 0 ? 0 : load(keys.first(matched));
    // Even when every block was loaded, since the save is what tells eviction about the chain.
    save(keys, loaded);
  }

 private:
  std::size_t match(std::span<const Key> keys) {
    const bench::Stopwatch watch;
    const auto found = cache_.match(keys, bench::patient()).wait();
    stats_.matches.seconds.push_back(watch.seconds());
    require(found, "the match");
    return found->blocks;
  }

  std::size_t load(std::span<const Key> keys) {
    for (std::size_t block = 0; block < keys.size(); ++block) memory_.poison(pages_[block]);
    const bench::Stopwatch watch;
    const auto loaded = cache_.load(keys, buffers(keys.size()), bench::patient()).wait();
    stats_.loads.seconds.push_back(watch.seconds());
    // A match is only a hint.
    if (loaded.code() != Code::miss) require(loaded, "the load");

    for (std::size_t block = 0; block < keys.size(); ++block) {
      if (loaded->codes.at(block) != Code::ok) continue;
      stats_.loads.copied_bytes += block_bytes_;
      if (!memory_.holds(pages_[block], keys[block])) ++stats_.wrong_blocks;
    }
    stats_.hit_blocks += loaded->blocks;
    return loaded->blocks;
  }

  void save(std::span<const Key> keys, std::size_t loaded) {
    for (std::size_t block = loaded; block < keys.size(); ++block) {
      memory_.fill(pages_[block], keys[block]);
    }
    Options options = bench::patient();
    options.skip = Mask::first(loaded);
    const bench::Stopwatch watch;
    const auto saved = cache_.save(keys, buffers(keys.size()), options).wait();
    stats_.saves.seconds.push_back(watch.seconds());
    if (saved.code() != Code::no_space) require(saved, "the save");
    stats_.saves.copied_bytes += saved->count(Code::ok) * block_bytes_;
    stats_.no_space_blocks += saved->count(Code::no_space);
  }

  [[nodiscard]] Buffers buffers(std::size_t blocks) const {
    return memory_.layout().select(std::span(pages_).first(blocks));
  }

  void require(const Status& status, std::string_view call) const {
    if (!status) bench::require(status, fmt::format("{} of request {}", call, stats_.requests));
  }

  Cache cache_;
  std::uint64_t block_bytes_;
  bench::EngineMemory memory_;
  std::vector<std::size_t> pages_;
  ReplayStats& stats_;
};

}  // namespace

ReplayStats replay(const Trace& trace, const Cache& cache, std::size_t segments) {
  ReplayStats stats;
  Engine engine(cache, std::max<std::size_t>(trace.longest_chain(), 1), segments, stats);
  Progress progress;
  const bench::Stopwatch watch;
  for (const std::vector<Key>& keys : trace.requests()) {
    progress.show(fmt::format("replaying: {}%", 100 * stats.requests / trace.requests().size()));
    engine.serve(keys);
  }
  stats.seconds = watch.seconds();
  return stats;
}

}  // namespace kvactor::cli
