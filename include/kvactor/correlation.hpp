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

/// As from `gettid`.
using ThreadId = std::int32_t;

/// Gives a runtime's operations their external ids. The first of these counts: the call's options,
/// the request callback, the top of the calling thread's stack, that of the main thread's, and 0.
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
  /// It runs inside a cache's call, on the caller's thread, so on several at once. It declines by
  /// giving nothing, or by throwing.
  using Callback = std::function<std::optional<std::uint64_t>(const Request&)>;

  class Scope;

  /// No runtime: every call fails with `invalid_argument`.
  Correlation() = default;
  explicit Correlation(std::shared_ptr<detail::Correlator> correlator) noexcept
      : correlator_(std::move(correlator)) {}

  /// By default on the caller's own stack. Past 4,096 ids on a stack or 65,536 stacks:
  /// `overloaded`.
  Status push(std::uint64_t external_id, std::optional<ThreadId> thread = {}) const noexcept;
  /// Gives the former top, or 0 if the stack is empty.
  Result<std::uint64_t> pop(std::optional<ThreadId> thread = {}) const noexcept;

  /// For these kinds, or for all if none is given. A runtime takes one callback, and keeps it as
  /// long as any of the runtime's handles lives: one that captures such a handle is never freed. A
  /// failure changes nothing: `invalid_argument` (no callback), `kind_not_found` or
  /// `already_configured`.
  Status set_request_callback(Callback callback,
                              const std::vector<OperationKind>& kinds = {}) const noexcept;

 private:
  std::shared_ptr<detail::Correlator> correlator_;
};

/// Keeps an id on the stack of the thread that makes it. A coroutine may resume on another thread,
/// so there use `Options::external_id`.
class KVACTOR_API Correlation::Scope {
 public:
  [[nodiscard]] Scope(Correlation correlation, std::uint64_t external_id) noexcept;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  /// That of the push.
  [[nodiscard]] const Status& status() const noexcept { return status_; }

 private:
  Correlation correlation_;
  ThreadId thread_;
  Status status_;
};

}  // namespace kvactor
