#include "runtime/observe/meter.hpp"

#include <fmt/format.h>

#include "core/observe/log.hpp"
#include "kvactor/report.hpp"

namespace kvactor::detail {
namespace {

constexpr core::Step admission{Stage::admission, "wait for a credit", "gate"};

bool has_report(OperationKind kind) {
  using enum OperationKind;
  return kind == match || kind == load || kind == prefetch || kind == save || kind == write ||
         kind == finish_write || kind == remove || kind == retain || kind == release;
}

LogLevel level_of(const Status& failure) {
  const bool is_usual = failure.code() == Code::miss || failure.code() == Code::cancelled;
  return is_usual ? LogLevel::debug : LogLevel::info;
}

}  // namespace

void Meter::admitted() noexcept {
  is_admitted = true;
  if (labels && node->spans->is_on()) {
    node->spans->add(admission, *labels, begun, node->spans->now(), Code::ok);
  }
}

void Meter::count(const Status& result, core::Time now) const noexcept {
  if (node->spans->is_on()) {
    if (!is_admitted) node->spans->add(admission, *labels, begun, now, result.code());
    node->spans->add({Stage::operation, to_string(kind), "caller"}, *labels, begun, now,
                     result.code());
  }
  if (!node->counts_operations) return;
  const auto index = static_cast<std::size_t>(kind);
  node->latencies[index].add(now - begun);
  cache->operations[index].add(result.code());
  if (!has_report(kind)) return;

  const std::uint64_t misses =
      cache->blocks[index].add_each(static_cast<const Result<Report>&>(result)->codes);
  if (kind != OperationKind::match || misses == 0) return;
  if (query == Query::Kind::sliding_window) return cache->outside_window.add(misses);
  const std::uint64_t looked_for = query == Query::Kind::prefix ? 1 : misses;
  const bool is_cut_off = node->is_in_cluster && !node->has_leader;
  (is_cut_off ? cache->no_leader : cache->absent).add(looked_for);
  cache->behind_a_miss.add(misses - looked_for);
}

bool Meter::is_logged(const Status& result) noexcept {
  return !result && core::is_logged(level_of(result));
}

void Meter::log(OperationKind kind, const Status& result) {
  core::log(level_of(result),
            fmt::format("{} ended with {}: {}", to_string(kind), to_string(result.code()),
                        result.message()),
            &result.labels());
}

}  // namespace kvactor::detail
