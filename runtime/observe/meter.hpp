#pragma once

#include <memory>

#include "core/observe/counters.hpp"
#include "kvactor/options.hpp"

namespace kvactor::detail {

/// Counts, traces and logs one operation of a cache.
struct Meter {
  /// Null for work that is not an operation of a cache. Such work is not observed.
  std::shared_ptr<const Labels> labels{};
  OperationKind kind = OperationKind::match;
  Query::Kind query = Query::Kind::batch;
  core::Time begun{};
  /// This pointer also keeps `node` alive.
  std::shared_ptr<core::CacheCounts> cache{};
  core::Counters* node = nullptr;

  void admitted() noexcept;
  /// Records a completed operation. Call it before anybody sees the result, which must have the
  /// `Result` type of this kind of operation.
  void count(const Status& result, core::Time now) const noexcept;
  [[nodiscard]] static bool is_logged(const Status& result) noexcept;
  /// Logs a failure. This may block, on stderr or in the user's callback.
  static void log(OperationKind kind, const Status& result);

  bool is_admitted = false;
};

}  // namespace kvactor::detail
