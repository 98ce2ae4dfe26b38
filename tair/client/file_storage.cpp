#include <array>
#include <deque>

#include "core/model/tally.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/wiring/node_actors.hpp"
#include "tair/client/block_file.hpp"
#include "tair/client/staging.hpp"
#include "tair/client/storage.hpp"

namespace kvactor::tair {
namespace {

using core::Direction;

constexpr std::size_t file_workers = 8;
constexpr std::size_t max_window_blocks = 256;
constexpr std::size_t max_windows = 4;

/// A run of a call's blocks, with their staging. It is shared with the workers, which may outlast
/// the call.
struct Window {
  std::shared_ptr<std::byte> staging;
  std::vector<BlockFile> files;
  std::atomic<bool> is_abandoned{false};

  std::mutex mutex;
  std::condition_variable changed;
  /// Each block's result, which is `sdk_timeout` until a worker is done with it.
  std::vector<Status> results;
  std::size_t done = 0;

  void work_on(std::size_t block, Direction direction) {
    Status result = core::explained(Code::cancelled);
    try {
      const BlockFile& file = files[block];
      std::byte* bytes = staging.get() + block * file.block_bytes;
      if (!is_abandoned)
        result = direction == Direction::load ? file.read(bytes) : file.write(bytes);
    } catch (...) {
      result = detail::status_of_exception();
    }
    const std::lock_guard lock(mutex);
    results[block] = std::move(result);
    if (++done == files.size()) changed.notify_all();
  }
};

/// The call's handle on a window. Once it is destroyed, the workers skip the window's remaining
/// blocks.
struct Pending {
  Pending(std::span<const BlockIo> its_ios, std::shared_ptr<Window> shared)
      : ios(its_ios), window(std::move(shared)) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() { window->is_abandoned = true; }

  std::span<const BlockIo> ios;
  std::shared_ptr<Window> window;
};

BlockFile file_of(const BlockIo& io, std::uint64_t block_bytes) {
  BlockFile file{std::string(io.uri.path), io.uri.number("blkid", 0).value_or(0) * block_bytes,
                 block_bytes};
  for (const kv_cache_manager::Iov& iov : io.buffer->iovs) {
    const std::uint64_t begin = std::exchange(file.spanned_bytes, file.spanned_bytes + iov.size);
    if (!is_copied(iov)) continue;
    if (file.ranges.empty() || file.ranges.back().end != begin)
      file.ranges.push_back({begin, begin});
    file.ranges.back().end = file.spanned_bytes;
  }
  return file;
}

/// The storage behind `file://` URIs. Worker threads move blocks between files and staging, and
/// copy streams move them between staging and the caller's memory. So a call can end at its
/// deadline although a system call cannot be interrupted.
class FileStorage final : public Storage {
 public:
  explicit FileStorage(std::shared_ptr<ManagerLink> link) : link_(std::move(link)) {
    while (workers_.size() < file_workers) {
      workers_.push_back(link_->node().node_actors().add_worker("block_files"));
    }
  }
  FileStorage(const FileStorage&) = delete;
  FileStorage& operator=(const FileStorage&) = delete;
  ~FileStorage() override {
    if (!link_->check_process())
      backends::leak(std::pair(std::move(workers_), std::move(staging_)));
  }

  [[nodiscard]] const ManagerLink& link() const override { return *link_; }

  [[nodiscard]] Status check(const BlockIo& io, const TransferCall& transfer) const override {
    const std::optional<std::uint64_t> slot = io.uri.number("blkid", 0);
    if (!slot || *slot >= INT64_MAX / transfer.block_bytes) {
      return {Code::file_io_error, "its blkid is no place in a file"};
    }
    if (io.uri.path.empty() || io.uri.path.find('\0') != std::string_view::npos) {
      return {Code::file_io_error, "it has no path"};
    }
    return {};
  }

  void run(std::span<const BlockIo> ios, const TransferCall& transfer,
           FirstFailure& failure) override {
    // This cache stores nothing. It only gives the copies the blocks' shape.
    const auto cache = link_->node().open_state({.model = "files",
                                                 .dtype = "bytes",
                                                 .block_tokens = 1,
                                                 .parts = {{"block", transfer.block_bytes}}});
    if (!cache) return failure.record(ios.front(), cache);
    const std::size_t window_blocks =
        std::clamp<std::size_t>(Staging::window_bytes / transfer.block_bytes, 1, max_window_blocks);

    std::deque<Pending> pending;
    while (!ios.empty() || !pending.empty()) {
      const auto next = ios.first(std::min(ios.size(), window_blocks));
      // To avoid a deadlock, a call never waits for more staging while it holds some.
      const core::Time limit = pending.empty() ? transfer.context.deadline : gate().now();
      std::shared_ptr<std::byte> staging;
      if (!next.empty() && pending.size() < max_windows) {
        staging = staging_->take(next.size() * transfer.block_bytes, gate(), limit);
      }
      if (staging) {
        ios = ios.subspan(next.size());
        pending.emplace_back(next, std::make_shared<Window>()).window->staging = std::move(staging);
        if (begin(pending.back(), **cache, transfer, failure)) continue;
        pending.pop_back();
        ios = {};
      } else if (pending.empty()) {
        return failure.record(ios.front(), core::explained(Code::sdk_timeout));
      } else {
        if (!end(pending.front(), **cache, transfer, failure)) return;
        pending.pop_front();
      }
    }
  }

 private:
  using Loads = std::array<std::atomic<std::size_t>, file_workers>;

  [[nodiscard]] detail::Gate& gate() const { return link_->node().gate(); }

  bool begin(const Pending& pending, const detail::CacheState& cache, const TransferCall& transfer,
             FirstFailure& failure) {
    if (transfer.direction == Direction::save &&
        !copy(pending, pending.ios.size(), cache, transfer, failure)) {
      return false;
    }
    Window& window = *pending.window;
    for (const BlockIo& io : pending.ios) window.files.push_back(file_of(io, transfer.block_bytes));
    window.results.assign(window.files.size(), core::explained(Code::sdk_timeout));
    // A worker that hangs keeps this, so that shutdown leaves its thread behind.
    const core::KeepAlive keep_alive = gate().enter();
    for (std::size_t block = 0; block < window.files.size(); ++block) {
      const auto idlest =
          std::ranges::min_element(*loads_, {}, [](auto& load) { return load.load(); });
      ++*idlest;
      const auto& post = workers_[static_cast<std::size_t>(idlest - loads_->begin())];
      post([keep_alive, loads = loads_, idlest, shared = pending.window, block,
            direction = transfer.direction] {
        shared->work_on(block, direction);
        --*idlest;
      });
    }
    return true;
  }

  bool end(const Pending& pending, const detail::CacheState& cache, const TransferCall& transfer,
           FirstFailure& failure) {
    Window& window = *pending.window;
    std::unique_lock lock(window.mutex);
    gate().wait(lock, window.changed, transfer.context.deadline,
                [&] { return window.done == window.files.size(); });
    const auto failed = std::ranges::find(window.results, false, &Status::ok);
    const auto good = static_cast<std::size_t>(failed - window.results.begin());
    if (good != pending.ios.size()) failure.record(pending.ios[good], *failed);
    lock.unlock();
    const bool is_copied = transfer.direction == Direction::save || good == 0 ||
                           copy(pending, good, cache, transfer, failure);
    return is_copied && good == pending.ios.size();
  }

  /// Copies the window's first `blocks` between staging and the caller's memory.
  bool copy(const Pending& pending, std::size_t blocks, detail::CacheState cache,
            const TransferCall& transfer, FirstFailure& failure) const {
    std::vector<Key> keys;
    while (keys.size() < blocks) keys.push_back({0, keys.size()});
    cache.providers = std::make_shared<const actors::Providers>(
        1, staging_provider(pending.window->staging, transfer.block_bytes));
    const Result<Report> report = copy_blocks(std::move(cache), keys, pending.ios.first(blocks),
                                              transfer, link_->options_for(transfer.context));
    failure.record(pending.ios, report);
    return report.ok();
  }

  const std::shared_ptr<ManagerLink> link_;
  std::vector<detail::NodeActors::Post> workers_;
  /// How many blocks each worker has yet to do.
  const std::shared_ptr<Loads> loads_ = std::make_shared<Loads>();
  std::shared_ptr<Staging> staging_ = std::make_shared<Staging>();
};

}  // namespace

std::shared_ptr<Storage> make_file_storage(std::shared_ptr<ManagerLink> link) {
  return std::make_shared<FileStorage>(std::move(link));
}

}  // namespace kvactor::tair
