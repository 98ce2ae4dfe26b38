#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kvactor/labels.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor::core {

/// A number that actors change and any thread reads.
class Counter {
 public:
  void add(std::uint64_t amount) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

inline constexpr std::size_t operation_kinds = static_cast<std::size_t>(OperationKind::release) + 1;

/// A counter for each code.
class CodeCounts {
 public:
  /// Codes come in runs: below 11, from 51, from 100, and from 200.
  static constexpr std::size_t slots = 60;

  static Code code_at(std::size_t slot);
  [[nodiscard]] std::uint64_t at(std::size_t slot) const { return counts_[slot].get(); }

  void add(Code code, std::uint64_t amount = 1);
  /// Counts each code, and returns how many are `miss`. Runs of equal codes are counted at once.
  std::uint64_t add_each(std::span<const Code> codes);

 private:
  std::array<Counter, slots> counts_;
};

/// A histogram of how long operations of one kind take.
struct Latencies {
  static constexpr std::array<Duration, 18> bounds = [] {
    std::array<Duration, 18> all{};
    Duration decade = std::chrono::microseconds(10);
    for (std::size_t i = 0; i < all.size(); i += 3, decade *= 10) {
      all[i] = decade * 5 / 2;
      all[i + 1] = decade * 5;
      all[i + 2] = decade * 10;
    }
    return all;
  }();

  void add(Duration time);

  /// Bucket `i` counts the times above bound `i - 1` and up to bound `i`. The last bucket counts
  /// those above all bounds.
  std::array<Counter, bounds.size() + 1> buckets;
  Counter sum_ns;
};

/// The result codes of one cache's operations and of their blocks, by kind of operation.
struct CacheCounts {
  std::array<CodeCounts, operation_kinds> operations;
  std::array<CodeCounts, operation_kinds> blocks;

  // Why a match missed a block.
  Counter absent;
  /// A prefix match does not look further than its first miss.
  Counter behind_a_miss;
  /// This node lacks the block, and had no leader to ask about other nodes.
  Counter no_leader;
  /// A sliding window reports only the blocks inside it, whether the others are cached or not.
  Counter outside_window;
};

}  // namespace kvactor::core
