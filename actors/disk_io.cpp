#include <algorithm>
#include <atomic>
#include <map>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "actors/base/actor.hpp"
#include "core/disk/io/file_tasks.hpp"
#include "core/disk/io/part_io.hpp"
#include "core/observe/log.hpp"

namespace kvactor::actors {
namespace {

using core::disk::Completions;
using core::disk::Ring;

/// How many actors make blocking reads and writes when there is no ring.
constexpr std::size_t blocking_io_actors = 8;
/// The most actors that share the steps of a task, such as the syncs of a flush.
constexpr std::size_t max_file_actors = 4;
/// Checksums of fewer bytes take less time than waking another thread does.
constexpr std::uint64_t least_handed_on_bytes = 256_KiB;

/// Computes and verifies the checksums of a ring's I/O, so that the ring is refilled without delay.
class DiskChecksums final : public Actor<messages::DiskChecksumsActor> {
 public:
  explicit DiskChecksums(caf::actor_config& config) : Actor(config, "disk_checksums") {}

  static void on(const messages::ChecksumWrite& order) { order.started.io->compute_checksums(); }

  static void on(messages::FinishIo& order) {
    order.started.io->finish(order.error);
    order.started.completions->post(std::move(order.started.io));
  }
};

/// Keeps a disk's reads and writes in flight on a ring. It waits for the ring only while it has
/// some, and otherwise for its mailbox.
class RingIo final : public Actor<messages::DiskRingActor> {
 public:
  RingIo(caf::actor_config& config, std::shared_ptr<Ring> ring,
         messages::DiskChecksumsActor checksums)
      : Actor(config, "disk_io"), ring_(std::move(ring)), checksums_(std::move(checksums)) {}

  void on(messages::StartIo& order) {
    const messages::StartIo& kept = in_flight_[++last_id_] = std::move(order);
    ring_->start(last_id_, kept.io->request());
    if (kept.io->request().access == core::disk::Access::write && is_long(*kept.io)) {
      tell(checksums_, messages::ChecksumWrite{kept});
    }
    tick_soon();
  }

  void on(messages::Tick) {
    reap();
    if (!ring_->is_idle()) tick_soon();
  }

 private:
  static bool is_long(const core::disk::PartIo& io) {
    return io.unchecked_bytes() >= least_handed_on_bytes;
  }

  /// The kernel may use a request's memory until it has finished.
  void on_exit() override {
    while (!ring_->is_idle()) reap();
    ring_ = nullptr;
    tell_to_exit(std::exchange(checksums_, nullptr));
  }

  void reap() {
    for (const auto [id, error] : ring_->reap()) {
      messages::StartIo order = std::move(in_flight_.extract(id).mapped());
      if (is_long(*order.io)) {
        tell(checksums_, messages::FinishIo{std::move(order), error});
        continue;
      }
      order.io->finish(error);
      order.completions->post(std::move(order.io));
    }
  }

  std::shared_ptr<Ring> ring_;
  messages::DiskChecksumsActor checksums_;
  std::map<std::uint64_t, messages::StartIo> in_flight_;
  std::uint64_t last_id_ = 0;
};

/// Makes one read or write at a time, and blocks in it.
class BlockingIo final : public Actor<messages::BlockingIoActor> {
 public:
  /// The sender raises `backlog` for each message, and this actor lowers it.
  BlockingIo(caf::actor_config& config, std::shared_ptr<std::atomic<int>> backlog)
      : Actor(config, "disk_io"), backlog_(std::move(backlog)) {}

  void on(messages::StartIo& order) {
    const core::disk::Errno error = order.io->request().run();
    --*backlog_;
    order.io->finish(error);
    order.completions->post(std::move(order.io));
  }

 private:
  std::shared_ptr<std::atomic<int>> backlog_;
};

/// Runs the tasks that may block for long, so that they hold up no read or write of parts.
class DiskFiles final : public Actor<messages::DiskFilesActor> {
 public:
  explicit DiskFiles(caf::actor_config& config) : Actor(config, "disk_files") {}

  static void on(messages::RunFileTask& order) {
    messages::RunFileTask::Steps& steps = *order.steps;
    for (std::size_t step = steps.taken++; step < steps.count; step = steps.taken++) {
      order.task->run(step);
      if (++steps.ended == steps.count) order.completions->post(std::move(order.task));
    }
  }
};

/// Sends the tier's work to the actors above, which end when it is destroyed.
class DiskQueue final : public core::disk::Queue {
 public:
  DiskQueue(caf::actor_system& system, std::shared_ptr<Ring> ring)
      : system_(system), ring_(std::move(ring)) {
    files_.push_back(spawn<DiskFiles>(system, Placement::own_thread));
    if (ring_) {
      ring_io_ = spawn<RingIo>(system, Placement::own_thread, ring_,
                               spawn<DiskChecksums>(system, Placement::own_thread));
    } else {
      spawn_blocking();
    }
  }
  DiskQueue(const DiskQueue&) = delete;
  DiskQueue& operator=(const DiskQueue&) = delete;
  ~DiskQueue() override {
    for (const messages::DiskFilesActor& each : files_) tell_to_exit(each);
    tell_to_exit(ring_io_);
    for (const Blocking& each : blocking_) tell_to_exit(each.actor);
  }

  void submit(std::shared_ptr<core::disk::PartIo> io,
              std::shared_ptr<Completions> completions) override {
    if (ring_ && ring_->is_broken()) replace_ring();
    messages::StartIo order{std::move(io), std::move(completions)};
    if (blocking_.empty()) {
      tell(ring_io_, std::move(order));
      ring_->wake();
      return;
    }
    const Blocking& idlest = *std::ranges::min_element(
        blocking_, {}, [](const Blocking& each) { return each.backlog->load(); });
    ++*idlest.backlog;
    tell(idlest.actor, std::move(order));
  }

  void submit(std::shared_ptr<core::disk::FileTask> task,
              std::shared_ptr<Completions> completions) override {
    const auto steps = std::make_shared<messages::RunFileTask::Steps>();
    steps->count = task->steps();
    spawn_file_actors(steps->count);
    for (std::size_t i = 0; i < std::min(steps->count, files_.size()); ++i) {
      tell(files_[i], messages::RunFileTask{task, completions, steps});
    }
  }

 private:
  struct Blocking {
    messages::BlockingIoActor actor;
    std::shared_ptr<std::atomic<int>> backlog;
  };

  void spawn_blocking() {
    while (blocking_.size() < blocking_io_actors) {
      const auto backlog = std::make_shared<std::atomic<int>>(0);
      blocking_.push_back({spawn<BlockingIo>(system_, Placement::own_thread, backlog), backlog});
    }
  }

  /// If the process is at its limit of threads, the steps take turns on the actors that there are.
  void spawn_file_actors(std::size_t wanted) {
    try {
      while (files_.size() < std::min(wanted, file_actors_limit_)) {
        files_.push_back(spawn<DiskFiles>(system_, Placement::own_thread));
      }
    } catch (const std::system_error&) {
      file_actors_limit_ = files_.size();
    }
  }

  /// The process may be at its limit of threads. Fewer actors will do, and without any, the broken
  /// ring makes the blocking calls one at a time.
  void replace_ring() {
    if (std::exchange(has_replaced_ring_, true)) return;
    try {
      spawn_blocking();
    } catch (const std::system_error& error) {
      core::log(LogLevel::warning,
                fmt::format("the disk tier makes fewer calls at once: {}", error.what()));
    }
  }

  caf::actor_system& system_;
  std::shared_ptr<Ring> ring_;
  std::vector<messages::DiskFilesActor> files_;
  std::size_t file_actors_limit_ = max_file_actors;
  messages::DiskRingActor ring_io_;
  std::vector<Blocking> blocking_;
  bool has_replaced_ring_ = false;
};

}  // namespace

std::shared_ptr<core::disk::Queue> spawn_disk_queue(caf::actor_system& system,
                                                    std::shared_ptr<Ring> ring) {
  return std::make_shared<DiskQueue>(system, std::move(ring));
}

}  // namespace kvactor::actors
