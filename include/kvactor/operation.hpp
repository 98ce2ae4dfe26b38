#pragma once

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "kvactor/export.hpp"
#include "kvactor/report.hpp"
#include "kvactor/result.hpp"
#include "kvactor/stream.hpp"
#include "kvactor/units.hpp"

namespace kvactor {
namespace detail {

class OperationState;

/// The side of an operation that does not depend on its result's type.
class KVACTOR_API OperationHandle {
 public:
  using Callback = std::function<void(const Status*)>;

  OperationHandle() = default;
  explicit OperationHandle(std::shared_ptr<OperationState> state) noexcept;
  OperationHandle(OperationHandle&& other) noexcept;
  OperationHandle& operator=(OperationHandle&& other) noexcept;
  ~OperationHandle();

  /// Blocks until completion, and returns the `Result`, which lives as long as the handle. Returns
  /// null for an empty handle.
  [[nodiscard]] const Status* wait() const noexcept;
  [[nodiscard]] bool wait_for(Duration limit) const noexcept;
  [[nodiscard]] std::optional<Status> wait_layer(std::uint32_t layer, std::optional<Stream> stream,
                                                 Duration limit) const noexcept;
  void cancel() const noexcept;
  /// Registers `callback` to be called once, and lets the operation outlive the handle.
  void then(Callback callback) const noexcept;
  /// Registers `callback` to be called once. If the operation is already complete, returns false
  /// and never calls it.
  [[nodiscard]] bool notify(Callback callback) const noexcept;

 private:
  std::shared_ptr<OperationState> state_;
};

}  // namespace detail

/// Work in progress. It completes exactly once, by its deadline plus the copy of one chunk, and
/// from then on the runtime does not touch the caller's buffers (but see
/// `Code::buffers_not_released`). Any thread may call it.
///
/// Destroying an operation cancels it and waits for it to complete, unless `then` has been called.
template <class T>
class [[nodiscard]] Operation {
 public:
  /// An empty handle: it is ready, and its result is `invalid_argument`.
  Operation() = default;
  explicit Operation(detail::OperationHandle handle) noexcept : handle_(std::move(handle)) {}

  /// Blocks until the operation completes, and gives a copy of its result. May be called again.
  Result<T> wait() const { return typed(handle_.wait()); }

  /// Blocks for at most `limit`, and returns whether the operation is complete. Reaching the limit
  /// does not cancel the operation.
  [[nodiscard]] bool wait_for(Duration limit) const noexcept { return handle_.wait_for(limit); }

  [[nodiscard]] bool ready() const noexcept { return wait_for(Duration::zero()); }

  /// Asks the operation to stop early, and does not wait for that. The buffers are still in use
  /// until it completes.
  void cancel() const noexcept { handle_.cancel(); }

  /// Calls `callback(Result<T>)` once the operation completes, on the runtime's completion thread.
  /// Callbacks run there one at a time, so keep them short. They may start operations and wait for
  /// them. If the callback cannot be queued, because the runtime is gone or is far past its limit,
  /// it runs inside this call.
  template <std::invocable<Result<T>> F>
  void then(F&& callback) const {
    // Shared, because a std::function must be copyable and the callback need not be.
    auto shared = std::make_shared<std::decay_t<F>>(std::forward<F>(callback));
    handle_.then([shared](const Status* result) { (*shared)(typed(result)); });
  }

  /// A coroutine that has to wait resumes on the completion thread, like a callback.
  auto operator co_await() const noexcept { return Awaiter(handle_); }

 protected:
  [[nodiscard]] const detail::OperationHandle& handle() const noexcept { return handle_; }

 private:
  class Awaiter {
   public:
    explicit Awaiter(const detail::OperationHandle& handle) noexcept : handle_(handle) {}
    Awaiter(const Awaiter&) = delete;
    Awaiter& operator=(const Awaiter&) = delete;
    // A coroutine that is destroyed while it waits must not be resumed.
    ~Awaiter() {
      if (waiting_) waiting_->store(false);
    }

    [[nodiscard]] bool await_ready() const noexcept { return handle_.wait_for(Duration::zero()); }
    bool await_suspend(std::coroutine_handle<> coroutine) {
      waiting_ = std::make_shared<std::atomic<bool>>(true);
      return handle_.notify([waiting = waiting_, coroutine](const Status* /*result*/) {
        if (waiting->exchange(false)) coroutine.resume();
      });
    }
    Result<T> await_resume() const { return typed(handle_.wait()); }

   private:
    const detail::OperationHandle& handle_;
    std::shared_ptr<std::atomic<bool>> waiting_;
  };

  static Result<T> typed(const Status* result) {
    if (result == nullptr) return Status(Code::invalid_argument, "there is no operation");
    return *static_cast<const Result<T>*>(result);
  }

  detail::OperationHandle handle_;
};

/// A load, which fills its buffers layer by layer.
class [[nodiscard]] Load : public Operation<Report> {
 public:
  using Operation::Operation;

  /// Blocks until layers 0 to `layer` of every block that can be loaded are in place, and returns
  /// the load's status so far. A later layer can still fail, so publish nothing before `wait`.
  /// Whatever the status, the buffers are in use until the load completes.
  Status wait_layer(std::uint32_t layer) const noexcept { return *wait_layer_for(layer, forever); }

  /// Blocks only until the copies of layers 0 to `layer` are queued on the GPU, and makes `stream`
  /// wait for them to finish. The stream never waits for a copy that has yet to be queued, so a
  /// load that fails or is late cannot leave the stream waiting.
  Status wait_layer(std::uint32_t layer, Stream stream) const noexcept {
    return *wait_layer_for(layer, forever, stream);
  }

  /// Like `wait_layer`, but blocks for at most `limit`, and then returns `nullopt`.
  [[nodiscard]] std::optional<Status> wait_layer_for(
      std::uint32_t layer, Duration limit, std::optional<Stream> stream = {}) const noexcept {
    return handle().wait_layer(layer, stream, limit);
  }
};

}  // namespace kvactor
