#include "backends/file/uring.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <deque>
#include <map>
#include <system_error>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "backends/file/posix_file.hpp"
#include "backends/process/fork.hpp"
#include "backends/process/time_slice.hpp"
#include "core/model/refusal.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::backends {
namespace {

using core::disk::Errno;
using core::disk::IoRequest;

/// The tier never has more requests in flight than this.
constexpr std::uint64_t longest_queue = 1024;
/// The most bytes of reads, and of writes, that the kernel is given at once. That keeps a fast disk
/// busy, and a read does not find much ahead of it there. Further requests wait here and enter as
/// soon as others leave, so the disk has work while their owner acts on those.
constexpr std::uint64_t max_reading_bytes = 8_MiB;
constexpr std::uint64_t max_writing_bytes = 16_MiB;

Status refusal(Errno error) {
  return core::refuse(Code::out_of_resources, "io_uring is refused ({})",
                      std::generic_category().message(error));
}

class Uring final : public core::disk::Ring {
 public:
  Uring(std::uint64_t queue_size, std::function<void(const Status&)> on_broken)
      : depth_(static_cast<unsigned>(std::min(queue_size, longest_queue))),
        on_broken_(std::move(on_broken)) {}
  Uring(const Uring&) = delete;
  Uring& operator=(const Uring&) = delete;
  ~Uring() override {
    if (!is_open_) return;
    ForkGuard guard;
    guard.forget(ring_.ring_fd);
    io_uring_queue_exit(&ring_);
  }

  /// A filter may let a ring be made and refuse its use, so this tries one request.
  Errno open() {
    wake_ = Descriptor([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    if (!wake_) return errno;
    {
      ForkGuard guard;
      if (const int result = io_uring_queue_init(depth_, &ring_, 0); result < 0) return -result;
      is_open_ = true;
      guard.close_in_children(ring_.ring_fd);
      io_uring_ring_dontfork(&ring_);
    }
    io_uring_prep_nop(io_uring_get_sqe(&ring_));
    if (const Errno error = enter(); error != 0) return error;
    io_uring_cqe* ended = nullptr;
    if (const int result = io_uring_wait_cqe(&ring_, &ended); result < 0) return -result;
    io_uring_cqe_seen(&ring_, ended);
    return 0;
  }

  void start(std::uint64_t id, IoRequest request) override {
    if (!std::exchange(has_started_, true)) shorten_time_slice();
    Pending pending{id, std::move(request)};
    for (const std::span<std::byte> each : pending.request.memory)
      pending.size_bytes += each.size();
    lane_of(pending).waiting.push_back(std::move(pending));
    submit();
  }

  [[nodiscard]] bool is_idle() const override { return in_flight_.empty() && finished_.empty(); }

  std::vector<Finished> reap() override {
    if (is_idle()) return {};
    if (finished_.empty() && io_uring_cq_ready(&ring_) == 0) {
      std::array<pollfd, 2> events{{{ring_.ring_fd, POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
      poll(events.data(), events.size(), -1);
      eventfd_t wakes = 0;
      if (events[1].revents != 0) eventfd_read(wake_.get(), &wakes);
    }
    // Later completions are left for the next call, so that new requests do not wait for them.
    for (unsigned ready = io_uring_cq_ready(&ring_); ready != 0; --ready) {
      io_uring_cqe* ended = nullptr;
      if (io_uring_peek_cqe(&ring_, &ended) != 0) break;
      const int result = ended->res;
      auto done = in_flight_.extract(ended->user_data);
      io_uring_cqe_seen(&ring_, ended);
      lane_of(done.mapped()).in_flight_bytes -= done.mapped().size_bytes;
      submit();
      finish(done.mapped(), result);
    }
    return std::exchange(finished_, {});
  }

  void wake() noexcept override { eventfd_write(wake_.get(), 1); }
  [[nodiscard]] bool is_broken() const noexcept override { return is_broken_; }

 private:
  struct Pending {
    std::uint64_t id = 0;
    IoRequest request;
    std::uint64_t size_bytes = 0;
    std::vector<iovec> vectors{};
  };

  struct Lane {
    std::deque<Pending> waiting;
    std::uint64_t in_flight_bytes = 0;
  };

  Lane& lane_of(const Pending& pending) {
    return pending.request.access == core::disk::Access::read ? reads_ : writes_;
  }

  /// Reads go first.
  void submit() {
    submit(reads_, max_reading_bytes);
    submit(writes_, reads_.in_flight_bytes == 0 ? max_writing_bytes : max_writing_bytes / 4);
  }

  void submit(Lane& lane, std::uint64_t limit_bytes) {
    while (!lane.waiting.empty() && lane.in_flight_bytes < limit_bytes &&
           in_flight_.size() < depth_) {
      const std::uint64_t id = lane.waiting.front().id;
      Pending& next = in_flight_[id] = std::move(lane.waiting.front());
      lane.waiting.pop_front();
      next.vectors = to_iovecs(next.request.memory);
      if (is_broken_ || !enqueue(next)) {
        finish(in_flight_.extract(id).mapped(), 0);
      } else {
        lane.in_flight_bytes += next.size_bytes;
      }
    }
  }

  /// A request that the kernel did not take stays in the ring, so after a failure the ring is never
  /// entered again.
  bool enqueue(const Pending& pending) {
    const IoRequest& request = pending.request;
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    (request.access == core::disk::Access::read ? io_uring_prep_readv : io_uring_prep_writev)(
        entry, request.file->descriptor(), pending.vectors.data(),
        static_cast<unsigned>(pending.vectors.size()), request.offset);
    entry->user_data = pending.id;
    const Errno error = enter();
    if (error == 0) return true;
    is_broken_ = true;
    on_broken_(refusal(error));
    return false;
  }

  /// Submits the one new request, and retries briefly while the kernel is short of memory.
  Errno enter() {
    constexpr int timeout_ms = 100;
    for (int waited_ms = 0;; ++waited_ms) {
      const int result = io_uring_submit(&ring_);
      if (result == 1) return 0;
      const Errno error = result == 0 ? EAGAIN : -result;
      const bool is_transient =
          error == EAGAIN || error == EBUSY || error == EINTR || error == ENOMEM;
      if (!is_transient || waited_ms == timeout_ms) return error;
      poll(nullptr, 0, 1);
    }
  }

  /// Completes a request. Whatever the ring has left undone or has refused is done with blocking
  /// calls, which also report the real error.
  void finish(Pending& pending, int result) {
    if (result < 0 && result != -EINVAL && result != -EOPNOTSUPP && result != -EAGAIN &&
        result != -EINTR && result != -ECANCELED && result != -ENOMEM) {
      finished_.push_back({pending.id, -result});
      return;
    }
    const std::size_t done = std::max(result, 0) / core::page_bytes * core::page_bytes;
    drop_bytes(pending.request.memory, done);
    pending.request.offset += done;
    finished_.push_back({pending.id, pending.request.run()});
  }

  const unsigned depth_;
  const std::function<void(const Status&)> on_broken_;
  io_uring ring_{};
  bool is_open_ = false;
  bool has_started_ = false;
  std::atomic<bool> is_broken_{false};
  Descriptor wake_;
  Lane reads_;
  Lane writes_;
  std::map<std::uint64_t, Pending> in_flight_;
  std::vector<Finished> finished_;
};

}  // namespace

Result<std::shared_ptr<core::disk::Ring>> make_uring(std::uint64_t queue_size,
                                                     std::function<void(const Status&)> on_broken) {
  auto ring = std::make_shared<Uring>(queue_size, std::move(on_broken));
  if (const Errno error = ring->open(); error != 0) return refusal(error);
  return std::shared_ptr<core::disk::Ring>(std::move(ring));
}

}  // namespace kvactor::backends
