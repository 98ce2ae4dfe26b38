#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "kvactor/export.hpp"
#include "kvactor/labels.hpp"
#include "kvactor/result.hpp"

namespace kvactor {
namespace detail {
class Correlator;
}

/// A thread's id, as `gettid` returns it.
using ThreadId = std::int32_t;

/// Gives a runtime's operations their external ids. An operation takes its id from the first of
/// these that has one: the call's options, the request callback, the top of the calling thread's
/// stack, and the top of the main thread's stack. Otherwise the id is 0.
///
/// A cheap handle that any thread may call, and that waits for no actor. After the runtime's
/// shutdown, calls give `shut_down`.
class KVACTOR_API Correlation {
 public:
  struct Request {
    ThreadId thread = 0;
    OperationKind kind = OperationKind::match;
    std::uint64_t operation_id = 0;
  };
  /// Chooses an operation's external id. It runs inside the cache's call, on the caller's thread,
  /// so it may run on several threads at once. It declines by returning `nullopt`, or by throwing.
  using Callback = std::function<std::optional<std::uint64_t>(const Request&)>;

  class Scope;

  /// An empty handle: every call fails with `invalid_argument`.
  Correlation() = default;
  explicit Correlation(std::shared_ptr<detail::Correlator> correlator) noexcept
      : correlator_(std::move(correlator)) {}

  /// Pushes an id on a thread's stack, by default the calling thread's. Fails with `overloaded`
  /// past 4,096 ids on one stack, or past 65,536 stacks.
  Status push(std::uint64_t external_id, std::optional<ThreadId> thread = {}) const noexcept;
  /// Removes and returns the top id, or returns 0 if the stack is empty.
  Result<std::uint64_t> pop(std::optional<ThreadId> thread = {}) const noexcept;

  /// Sets the callback for these kinds of operation, or for all if none is given. A runtime takes
  /// only one callback, and keeps it as long as any of the runtime's handles lives, so a callback
  /// that captures such a handle is never freed. A failure changes nothing: `invalid_argument` (an
  /// empty callback), `kind_not_found` or `already_configured`.
  Status set_request_callback(Callback callback,
                              const std::vector<OperationKind>& kinds = {}) const noexcept;

 private:
  std::shared_ptr<detail::Correlator> correlator_;
};

/// Pushes an id on the calling thread's stack, and pops it when destroyed. A coroutine may resume
/// on another thread, so in a coroutine use `Options::external_id`.
class KVACTOR_API Correlation::Scope {
 public:
  [[nodiscard]] Scope(Correlation correlation, std::uint64_t external_id) noexcept;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  /// Whether the push succeeded.
  [[nodiscard]] const Status& status() const noexcept { return status_; }

 private:
  Correlation correlation_;
  ThreadId thread_;
  Status status_;
};

}  // namespace kvactor
