#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kvactor/field.hpp"
#include "kvactor/stream.hpp"
#include "kvactor/units.hpp"

namespace kvactor {

/// Picks blocks of a call by their position in its keys.
class Mask {
 public:
  /// Picks no block.
  Mask() = default;
  /// The blocks whose flag is set. There must be one flag for each key.
  Mask(std::vector<bool> flags) noexcept : flags_(std::move(flags)) {}

  /// The first `blocks` blocks.
  static Mask first(std::size_t blocks) noexcept {
    Mask mask;
    mask.leading_ = blocks;
    return mask;
  }

  [[nodiscard]] bool contains(std::size_t block) const noexcept {
    return block < leading_ || (block < flags_.size() && flags_[block]);
  }

  /// Whether the mask can be applied to this many keys.
  [[nodiscard]] bool fits(std::size_t keys) const noexcept {
    return leading_ <= keys && (flags_.empty() || flags_.size() == keys);
  }

 private:
  std::size_t leading_ = 0;
  detail::Field<std::vector<bool>> flags_;
};

/// What a call does when the runtime is at one of its limits.
enum class WhenFull : std::uint8_t {
  wait,    ///< Queue until there is room or the deadline passes. The call itself never blocks.
  refuse,  ///< Complete with `overloaded`.
};

/// What every operation of a cache accepts. Set fields by name: later releases add more.
struct Options {
  /// Counted from the call, time in queues included. By default, that of `Config::Timeouts`.
  std::optional<Duration> timeout{};
  WhenFull when_full = WhenFull::wait;
  /// Blocks to leave out, usually because the caller already has them.
  Mask skip{};
  /// The parts, or groups of parts, that the call is about. By default, all.
  detail::Field<std::vector<std::string>> parts{};
  /// Either empty, or for each key the name of the group (or single part) that its block carries.
  /// The call ignores the block's other parts, and their share of its buffers too.
  detail::Field<std::vector<std::string>> groups{};
  /// For a load, save or write: the stream or event to wait for. By default, the default stream of
  /// each GPU that the buffers are on.
  After after{};
  /// The caller's own ids for the operation's `Labels`. If `external_id` is not set, the runtime's
  /// `Correlation` chooses it.
  detail::Field<std::string> trace_id{};
  std::optional<std::uint64_t> external_id{};
  /// A hint for `save` and `begin_write`: whether a later request is likely to continue this chain.
  std::optional<bool> reuse{};
  /// For `retain` and `release`: who retains. A release ends only this retainer's retention.
  detail::Field<std::string> retainer{};
  /// For `save` and `begin_write`: a later call of the same request will name the chain again. The
  /// eviction policy then hears of the request only from that call.
  bool more_follows = false;
  /// For that last call: how many leading blocks the request had found in the cache. By default,
  /// those that the call itself does not have to store.
  std::optional<std::size_t> hit_blocks{};
};

/// What `match` looks for.
class Query {
 public:
  enum class Kind : std::uint8_t { prefix, batch, sliding_window };

  /// The cached blocks before the first miss.
  static constexpr Query prefix() noexcept { return {Kind::prefix, 0}; }
  /// Every cached block.
  static constexpr Query batch() noexcept { return {Kind::batch, 0}; }
  /// The last run of `blocks` cached blocks in a row.
  static constexpr Query sliding_window(std::size_t blocks) noexcept {
    return {Kind::sliding_window, blocks};
  }

  [[nodiscard]] constexpr Kind kind() const noexcept { return kind_; }
  [[nodiscard]] constexpr std::size_t window_blocks() const noexcept { return window_blocks_; }

 private:
  constexpr Query(Kind kind, std::size_t window_blocks) noexcept
      : kind_(kind), window_blocks_(window_blocks) {}

  Kind kind_;
  std::size_t window_blocks_;
};

}  // namespace kvactor
