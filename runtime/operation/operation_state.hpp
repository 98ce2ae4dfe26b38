#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/process/fork.hpp"
#include "core/copy/layer_progress.hpp"
#include "kvactor/operation.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/observe/meter.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::detail {

/// The state of one operation, which its handle, the gate and the actors share: whether it has
/// completed, its result, and who is waiting for it. Each kind of operation is a subclass.
class OperationState : public std::enable_shared_from_this<OperationState> {
 public:
  /// A `Result<T>`, for the `T` of the operation's handle.
  using ResultPointer = std::shared_ptr<Status>;
  using Callback = OperationHandle::Callback;
  /// Tells the running work to stop. It is shared, so that handing it over allocates nothing once
  /// the work has started.
  using Stopper = std::shared_ptr<const std::function<void()>>;

  /// The gate is null for an operation that has no runtime, and so fails at once.
  explicit OperationState(std::shared_ptr<Gate> gate, Meter meter = {});
  OperationState(const OperationState&) = delete;
  OperationState& operator=(const OperationState&) = delete;
  virtual ~OperationState() = default;

  [[nodiscard]] core::OperationId id() const { return id_; }

  /// Starts the work, unless the operation has been stopped while it waited.
  void launch(const core::KeepAlive& keep_alive, bool is_by_caller = false) noexcept;

  /// Fails the operation. That happens at once, unless the work is using the caller's buffers: then
  /// the work is told to stop, and completes the operation itself. The first reason wins.
  void stop(Status reason) noexcept;

  /// Ends an operation whose work has not answered `stop`, and says that its buffers are not free.
  void give_up() noexcept;

  /// Sets the result, wakes the waiters and queues the callbacks. Only the first call has any
  /// effect.
  void complete(ResultPointer result) noexcept;

  /// Calls a callback, and logs whatever it throws.
  static void call(const Callback& callback, const Status* result) noexcept;

  // For the handle. In a forked child these take no lock, and the operation has failed.
  [[nodiscard]] bool is_inherited() const { return fork_detector_.is_inherited(); }
  const Status* wait();
  bool wait_for(Duration limit);
  std::optional<Status> wait_layer(std::uint32_t layer, std::optional<Stream> stream,
                                   Duration limit);
  void then(Callback callback);
  bool notify(Callback callback);
  [[nodiscard]] bool is_taken_over() const { return taken_over_; }

 protected:
  virtual void start(const core::KeepAlive& keep_alive) = 0;
  /// Makes the result of an operation that failed before it made any progress.
  [[nodiscard]] virtual ResultPointer failed(Status reason) const = 0;
  /// Whether the work, once started, uses the caller's buffers until it calls `complete`.
  [[nodiscard]] virtual bool borrows_buffers() const { return false; }
  /// Whether the work copies on a device that may never finish.
  [[nodiscard]] virtual bool may_hang() const { return false; }
  [[nodiscard]] virtual std::uint32_t layers() const { return 0; }

  [[nodiscard]] Gate& gate() const { return *gate_; }
  /// Requires a meter.
  [[nodiscard]] const Labels& labels() const { return *meter_.labels; }
  /// For `start`: whether it runs inside the call that has submitted the operation.
  [[nodiscard]] bool is_started_by_caller() const { return is_started_by_caller_; }
  [[nodiscard]] Code stop_code() const { return stop_code_.load(std::memory_order_relaxed); }

  /// Sets how to tell the work to stop. If `stop` has already been called, `stopper` runs at once.
  void on_stop(Stopper stopper) noexcept;
  /// For so long from now, the first thread that waits outside a callback calls `poll` again and
  /// again, and only then sleeps. `poll` is destroyed by the time that both that wait and the
  /// operation have ended.
  void poll_before_sleeping(std::function<void()> poll, Duration time);
  /// See `core::LayerProgress`. Call `expect_devices` only from a constructor.
  void expect_devices(std::size_t devices) { progress_ = core::LayerProgress(devices); }
  [[nodiscard]] bool is_asked_for_layers() const { return is_asked_for_layers_; }
  /// Makes `announce` do nothing, unless it has been called before. Returns whether it has not.
  bool stop_announcing();
  void announce(std::uint32_t layers, const Status& so_far, std::size_t device = 0,
                std::shared_ptr<const core::GpuEvent> event = nullptr);

  /// Runs a step of the work, and fails the operation if the step throws. A step that throws must
  /// have left no work running.
  template <class Step>
  void guarded(Step step) noexcept {
    try {
      step();
    } catch (...) {
      complete(failed(status_of_exception()));
    }
  }

 private:
  bool sleep(std::unique_lock<std::mutex>& lock, core::Time limit,
             const std::function<bool()>& done);
  void run(Callback callback, core::KeepAlive keep_alive, bool has_credit);
  void log_later() noexcept;

  const std::shared_ptr<Gate> gate_;
  Meter meter_;
  const core::OperationId id_;
  const backends::ForkDetector fork_detector_;
  std::atomic<Code> stop_code_{Code::ok};
  std::atomic<bool> taken_over_{false};
  std::atomic<bool> is_asked_for_layers_{false};
  std::once_flag inherited_once_;
  ResultPointer inherited_result_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  bool is_started_by_caller_ = false;
  ResultPointer result_;
  Stopper stopper_;
  std::function<void()> poll_;
  core::Time polls_until_;
  std::vector<Callback> callbacks_;
  core::LayerProgress progress_;
  /// Layers are announced without waking anybody unless a thread has asked for one.
  bool layers_wanted_ = false;
  enum class Announcing : std::uint8_t { not_yet, begun, stopped };
  Announcing announcing_ = Announcing::not_yet;
  Status so_far_;
};

}  // namespace kvactor::detail
