#include "cli/replay/replay.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/engine/engine_memory.hpp"
#include "app/engine/random.hpp"

namespace kvactor::cli {
namespace {

class Engine {
 public:
  Engine(const ReplayTarget& target, std::size_t pages, std::size_t segments, ReplayStats& stats)
      : target_(target),
        cache_(target.cache),
        block_bytes_(cache_.spec().parts.at(0).size_bytes),
        memory_(pages, block_bytes_, segments),
        stats_(stats) {
    app::Random random(1);
    pages_ = app::shuffled_pages(pages, random);
  }

  void serve(std::size_t request, std::span<const Key> keys, std::optional<bool> reuse) {
    request_ = request;
    const Correlation::Scope scope(target_.runtime.correlation(), request + 1);
    ++stats_.requests;
    stats_.blocks += keys.size();
    if (keys.empty()) return;
    const std::size_t matched = match(keys);
    const std::size_t loaded = matched == 0 ? 0 : load(keys.first(matched));
    // This runs even when every block was loaded, since the eviction policy learns of a chain from
    // its save.
    save(keys, loaded, reuse);
    wait_for_disk();
    // Only a flush makes the store catch up. It is not repeated again and again if the store fails.
    const Statistics::Store store = statistics().store;
    if (store.uploads_waiting > target_.safe_spills && store.is_usable &&
        store.uploads_written >= uploads_before_flush_) {
      // A failing tier only costs hits, and the statistics show it.
      uploads_before_flush_ = flush() ? 0 : statistics().store.uploads_written + 1;
    }
  }

  Status flush() const { return cache_.flush(app::long_timeout()).wait(); }

 private:
  [[nodiscard]] Statistics statistics() const { return target_.runtime.statistics(); }

  /// A replay skips the trace's pauses, in which the disk would have caught up. A flush would not
  /// do here, since it also writes what a full disk has declined. A disk that hangs is waited for
  /// only once.
  void wait_for_disk() {
    constexpr double patience_seconds = 10;
    app::Stopwatch watch;
    for (std::uint64_t last = 0, waiting = statistics().disk.spills_waiting; waiting != 0;
         last = std::exchange(waiting, statistics().disk.spills_waiting)) {
      if (waiting != last) watch = app::Stopwatch();
      if (has_disk_hung_ |= watch.seconds() > patience_seconds; has_disk_hung_) return;
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    has_disk_hung_ = false;
  }

  std::size_t match(std::span<const Key> keys) {
    const app::Stopwatch watch;
    const auto found = cache_.match(keys, app::long_timeout()).wait();
    stats_.matches.seconds.push_back(watch.seconds());
    require(found, "the match");
    return found->blocks;
  }

  std::size_t load(std::span<const Key> keys) {
    for (std::size_t block = 0; block < keys.size(); ++block) memory_.poison(pages_[block]);
    const Statistics::Hits before = statistics().hits;
    const app::Stopwatch watch;
    const auto loaded = cache_.load(keys, buffers(keys.size()), app::long_timeout()).wait();
    stats_.loads.seconds.push_back(watch.seconds());
    // A block that matched may still fail to load, which counts as a miss.
    constexpr std::array misses{Code::miss, Code::checksum_mismatch, Code::file_io_error,
                                Code::unreachable};
    if (std::ranges::count(misses, loaded.code()) == 0) require(loaded, "the load");

    for (std::size_t block = 0; block < keys.size(); ++block) {
      if (loaded->codes.at(block) != Code::ok) continue;
      stats_.loads.copied_bytes += block_bytes_;
      if (!memory_.holds(pages_[block], keys[block])) ++stats_.wrong_blocks;
    }
    stats_.hit_blocks += loaded->blocks;
    const Statistics::Hits after = statistics().hits;
    const std::uint64_t from_store = std::min(after.store - before.store, loaded->blocks);
    const std::uint64_t nearer = loaded->blocks - from_store;
    const std::uint64_t from_peers = std::min(after.peer - before.peer, nearer);
    stats_.store_hit_blocks += from_store;
    stats_.peer_hit_blocks += from_peers;
    stats_.peer_disk_hit_blocks += std::min(after.peer_disk - before.peer_disk, from_peers);
    stats_.disk_hit_blocks += std::min(after.disk - before.disk, nearer - from_peers);
    return loaded->blocks;
  }

  void save(std::span<const Key> keys, std::size_t loaded, std::optional<bool> reuse) {
    for (std::size_t block = loaded; block < keys.size(); ++block) {
      memory_.fill(pages_[block], keys[block]);
    }
    Options options = app::long_timeout();
    options.skip = Mask::first(loaded);
    options.reuse = reuse;
    const app::Stopwatch watch;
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
    if (!status) app::require(status, fmt::format("{} of request {}", call, request_ + 1));
  }

  const ReplayTarget& target_;
  const Cache& cache_;
  std::uint64_t block_bytes_;
  app::EngineMemory memory_;
  std::vector<std::size_t> pages_;
  ReplayStats& stats_;
  std::size_t request_ = 0;
  /// After a flush has failed, the store must have taken another part first.
  std::uint64_t uploads_before_flush_ = 0;
  bool has_disk_hung_ = false;
};

}  // namespace

NextRequest every_request(const Trace& trace, app::Progress& progress) {
  return [&progress, count = trace.requests().size(),
          done = std::size_t{0}]() mutable -> std::optional<std::size_t> {
    if (done == count) return std::nullopt;
    progress.show(fmt::format("replaying: {}%", 100 * done / count));
    return done++;
  };
}

ReplayStats replay(const Trace& trace, const ReplayTarget& target, std::size_t segments) {
  app::Progress progress;
  return replay(trace, target, segments, every_request(trace, progress));
}

ReplayStats replay(const Trace& trace, const ReplayTarget& target, std::size_t segments,
                   const NextRequest& next) {
  ReplayStats stats;
  Engine engine(target, std::max<std::size_t>(trace.longest_chain(), 1), segments, stats);
  const app::Stopwatch watch;
  while (const auto request = next()) {
    engine.serve(*request, trace.requests().at(*request), trace.reuse(*request));
  }
  stats.flush_error = engine.flush().message();
  stats.store = target.runtime.statistics().store;
  stats.disk = target.runtime.statistics().disk;
  stats.seconds = watch.seconds();
  return stats;
}

}  // namespace kvactor::cli
