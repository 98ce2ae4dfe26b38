#include "core/observe/operation_counts.hpp"

#include <algorithm>
#include <cstring>

namespace kvactor {

std::string_view to_string(OperationKind kind) noexcept {
  constexpr std::array names{"match",      "load",  "prefetch",     "save",    "begin_write",
                             "join_write", "write", "finish_write", "inspect", "remove",
                             "reset",      "flush", "retain",       "release"};
  static_assert(names.size() == core::operation_kinds);
  const auto index = static_cast<std::size_t>(kind);
  return index < names.size() ? names[index] : "unknown";
}

namespace core {
namespace {

/// A range of consecutive codes, with a counter slot for each.
struct CodeRun {
  std::int32_t first;
  std::size_t slots;
};
constexpr std::array<CodeRun, 4> runs{{{200, 25}, {100, 18}, {51, 6}, {0, 11}}};

}  // namespace

Code CodeCounts::code_at(std::size_t slot) {
  for (const CodeRun& run : runs) {
    if (slot < run.slots) return static_cast<Code>(run.first + static_cast<std::int32_t>(slot));
    slot -= run.slots;
  }
  return Code::internal_error;
}

void CodeCounts::add(Code code, std::uint64_t amount) {
  std::size_t first_slot = 0;
  for (const CodeRun& run : runs) {
    const auto offset = static_cast<std::size_t>(static_cast<std::int64_t>(code) - run.first);
    if (offset < run.slots) return counts_[first_slot + offset].add(amount);
    first_slot += run.slots;
  }
  // Another node has sent a code that this one does not know.
  add(Code::internal_error, amount);
}

std::uint64_t CodeCounts::add_each(std::span<const Code> codes) {
  std::uint64_t misses = 0;
  while (!codes.empty()) {
    // The length of the first run, by halving.
    std::size_t run = 1;
    for (std::size_t step = codes.size() - 1; step != 0;) {
      const bool is_equal = std::memcmp(&codes[run - 1], &codes[run], step * sizeof(Code)) == 0;
      if (is_equal) run += step;
      step = std::min(is_equal ? step : step / 2, codes.size() - run);
    }
    add(codes.front(), run);
    if (codes.front() == Code::miss) misses += run;
    codes = codes.subspan(run);
  }
  return misses;
}

void Latencies::add(Duration time) {
  buckets[static_cast<std::size_t>(std::ranges::lower_bound(bounds, time) - bounds.begin())].add(1);
  sum_ns.add(static_cast<std::uint64_t>(time.count()));
}

}  // namespace core
}  // namespace kvactor
