#include <algorithm>
#include <atomic>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "actors/base/actor.hpp"
#include "core/observe/log.hpp"

namespace kvactor::actors {
namespace {

using core::disk::Ring;

/// How many plain reads and writes are in flight at once.
constexpr std::size_t plain_depth = 8;

/// Keeps a disk's transfers in flight, and sees them end. It waits for the ring only while there
/// are some, and otherwise for its mailbox.
class DiskIo final : public Actor<messages::DiskRingActor> {
 public:
  DiskIo(caf::actor_config& config, std::shared_ptr<Ring> ring)
      : Actor(config, "disk_io"), ring_(std::move(ring)) {}

  void on(messages::Submit& order) {
    ring_->start(std::move(order.transfer));
    tick_soon();
  }

  void on(messages::Tick) {
    ticked();
    ring_->reap();
    if (!ring_->is_idle()) tick_soon();
  }

 private:
  /// The kernel may use a transfer's memory until it has ended.
  void on_exit() override {
    while (!ring_->is_idle()) ring_->reap();
    ring_ = nullptr;
  }

  std::shared_ptr<Ring> ring_;
};

class DiskQueue final : public core::disk::Queue {
 public:
  DiskQueue(caf::actor_system& system, std::shared_ptr<Ring> ring)
      : system_(system),
        ring_(std::move(ring)),
        files_(spawn_worker(system, Placement::own_thread, "disk_files")) {
    if (ring_) disk_io_ = spawn<DiskIo>(system, Placement::own_thread, ring_);
    if (!ring_) spawn_plain();
  }
  DiskQueue(const DiskQueue&) = delete;
  DiskQueue& operator=(const DiskQueue&) = delete;
  ~DiskQueue() override {
    tell_to_exit(files_);
    tell_to_exit(disk_io_);
    for (const Plain& each : plain_) tell_to_exit(each.actor);
  }

  void start(core::disk::Transfer transfer) override {
    if (ring_ && ring_->is_broken()) replace_ring();
    if (plain_.empty()) {
      tell(disk_io_, messages::Submit{std::move(transfer)});
      ring_->wake();
      return;
    }
    const Plain& idlest = *std::ranges::min_element(
        plain_, {}, [](const Plain& each) { return each.backlog->load(); });
    ++*idlest.backlog;
    auto block = [backlog = idlest.backlog, transfer = std::move(transfer)] {
      const auto error = transfer.file->transfer(transfer.access, transfer.offset, transfer.memory);
      --*backlog;
      transfer.ended(error);
    };
    tell(idlest.actor, messages::Call{std::move(block)});
  }

  void run(std::function<void()> task) override { tell(files_, messages::Call{std::move(task)}); }

 private:
  struct Plain {
    messages::WorkerActor actor;
    std::shared_ptr<std::atomic<int>> backlog = std::make_shared<std::atomic<int>>(0);
  };

  void spawn_plain() {
    while (plain_.size() < plain_depth) {
      plain_.push_back({spawn_worker(system_, Placement::own_thread, "disk_io")});
    }
  }

  /// The process may be at its limit of threads. Fewer will do, and without any, the broken ring
  /// makes the plain calls one at a time.
  void replace_ring() {
    if (std::exchange(has_replaced_ring_, true)) return;
    try {
      spawn_plain();
    } catch (const std::system_error& error) {
      core::log(LogLevel::warning,
                fmt::format("the disk tier makes fewer calls at once: {}", error.what()));
    }
  }

  caf::actor_system& system_;
  std::shared_ptr<Ring> ring_;
  messages::WorkerActor files_;
  messages::DiskRingActor disk_io_;
  std::vector<Plain> plain_;
  bool has_replaced_ring_ = false;
};

}  // namespace

std::shared_ptr<core::disk::Queue> spawn_disk_queue(caf::actor_system& system,
                                                    std::shared_ptr<Ring> ring) {
  return std::make_shared<DiskQueue>(system, std::move(ring));
}

}  // namespace kvactor::actors
