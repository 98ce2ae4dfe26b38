#pragma once

#include <memory>

#include "core/observe/counters.hpp"
#include "kvactor/options.hpp"

namespace kvactor::detail {

/// Counts, traces and logs one operation of a cache.
struct Meter {
  /// Null for work that is no such operation, which is then not observed.
  std::shared_ptr<const Labels> labels{};
  OperationKind kind = OperationKind::match;
  Query::Kind query = Query::Kind::batch;
  core::Time begun{};
  /// It keeps `node` alive too.
  std::shared_ptr<core::CacheCounts> cache{};
  core::Counters* node = nullptr;

  void admitted() noexcept;
  /// Before anybody sees the result, which is of the type that the kind's call gives.
  void count(const Status& result, core::Time now) const noexcept;
  [[nodiscard]] static bool is_logged(const Status& result) noexcept;
  /// It may block, on stderr or in the user's callback.
  static void log(OperationKind kind, const Status& result);

  bool is_admitted = false;
};

}  // namespace kvactor::detail
