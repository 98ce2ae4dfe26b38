#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "runtime/operation/operation_state.hpp"
#include "tests/runtime/operation/workers.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

inline constexpr std::uint32_t layer_count = 4;

/// The caller's memory, an int for each layer. Not atomic: ThreadSanitizer must see who touches it.
using Buffer = std::array<int, layer_count>;
inline constexpr Buffer loaded{1, 1, 1, 1};
inline constexpr Buffer reused{-1, -1, -1, -1};

/// Work that fills its buffer layer by layer on a worker. Without a buffer it is like a lookup,
/// whose answer may come long after the operation has been stopped.
class FakeWork final : public detail::OperationState {
 public:
  FakeWork(std::shared_ptr<detail::Gate> gate, Workers& workers, Buffer* buffer)
      : OperationState(std::move(gate)), workers_(workers), buffer_(buffer) {}

  using OperationState::poll_before_sleeping;

 private:
  void start(const core::KeepAlive& pass) override {
    // Like a transfer's, the stopper holds a keep-alive that only completion lets go of.
    if (buffer_ != nullptr) on_stop(std::make_shared<std::function<void()>>([pass] {}));
    workers_.post([this, self = shared_from_this(), pass] { complete(work()); });
  }

  ResultPointer work() {
    for (std::uint32_t layer = 0; buffer_ != nullptr && layer < layer_count; ++layer) {
      if (stop_code() != Code::ok) return failed({stop_code(), "stopped"});
      if (layer == id() % 16) std::this_thread::yield();
      (*buffer_)[layer] = loaded[layer];
      announce(layer + 1, {});
    }
    return std::make_shared<Result<Report>>(Report());
  }

  [[nodiscard]] ResultPointer failed(Status reason) const override {
    return std::make_shared<Result<Report>>(std::move(reason));
  }
  [[nodiscard]] bool borrows_buffers() const override { return buffer_ != nullptr; }
  [[nodiscard]] std::uint32_t layers() const override { return layer_count; }

  Workers& workers_;
  Buffer* buffer_;
};

/// A gate with real threads behind it, and a clock that moves only when it is told to.
class Stage {
 public:
  explicit Stage(std::uint64_t max_operations, std::size_t workers = 2)
      : gate_(std::make_shared<detail::Gate>(max_operations, 3 * load_bytes, hooks())),
        workers_(workers) {}

  detail::Gate& gate() { return *gate_; }
  Workers& workers() { return workers_; }

  Load submit(Buffer* buffer, Duration timeout = Duration::max(),
              WhenFull when_full = WhenFull::wait) {
    return submit_work(std::make_shared<FakeWork>(gate_, workers_, buffer), buffer, timeout,
                       when_full);
  }

  /// Work that a waiting thread polls for a millisecond.
  Load submit_polled(std::function<void()> poll) {
    const auto work = std::make_shared<FakeWork>(gate_, workers_, nullptr);
    work->poll_before_sleeping(std::move(poll), std::chrono::milliseconds(1));
    return submit_work(work, nullptr, Duration::max(), WhenFull::wait);
  }

  void advance(Duration by) {
    now_ns_.fetch_add(by.count(), std::memory_order_relaxed);
    gate_->expire();
  }

  void close() {
    gate_->close([this] { ++drains_; });
  }

  /// Shuts down, and checks that everything that was taken has come back.
  void drain() {
    close();
    REQUIRE(gate_->wait_until_drained(core::Time::max()));
    const detail::Gate::Usage usage = gate_->usage();
    CHECK(usage.operations == 0);
    CHECK(usage.bytes == 0);
    CHECK(usage.waiting == 0);
    CHECK(usage.keep_alives == 0);
    CHECK(drains_ == 1);
    CHECK(late_hooks_ == 0);
  }

 private:
  static constexpr std::uint64_t load_bytes = 100;

  Load submit_work(const std::shared_ptr<FakeWork>& work, const Buffer* buffer, Duration timeout,
                   WhenFull when_full) {
    const core::Credit credit = buffer != nullptr
                                    ? core::Credit{work->id(), core::Traffic::load, load_bytes}
                                    : core::Credit{work->id(), core::Traffic::lookup, 0};
    gate_->submit(work, core::deadline_after(gate_->now(), timeout), credit, when_full);
    return Load(detail::OperationHandle(work));
  }

  detail::Gate::Hooks hooks() {
    return {
        .set_timer = [this](core::Time /*when*/) { use_actors(); },
        .post =
            [this](std::function<void()> callback) {
              use_actors();
              completion_.post(std::move(callback));
            },
        .now = [this] { return core::Time(Duration(now_ns_.load(std::memory_order_relaxed))); },
        .step = {},
    };
  }

  void use_actors() {
    if (drains_.load(std::memory_order_relaxed) != 0) ++late_hooks_;
  }

  /// Relaxed, so that the test adds no ordering that would hide a race.
  std::atomic<Duration::rep> now_ns_{0};
  std::atomic<int> drains_{0};
  std::atomic<int> late_hooks_{0};
  std::shared_ptr<detail::Gate> gate_;
  Workers completion_{1};
  Workers workers_;
};

}  // namespace kvactor::test
