#pragma once

// What the adaptive policy can tell about a block when its request ends. Blocks of one kind share
// their statistics. Nothing here says which kinds are worth keeping: that is learned.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace kvactor::core::adaptive {

/// The policy's time: the number of requests recorded so far.
using Clock = std::uint64_t;
using Kind = std::uint8_t;

inline constexpr std::size_t turn_steps = 5;
inline constexpr std::size_t growth_steps = 12;
inline constexpr std::size_t sharing_steps = 4;

/// The first kinds are for blocks of a single conversation, by its turn and its growth.
inline constexpr Kind own_kinds = (turn_steps + 1) * growth_steps;
/// The next kinds are for blocks that several conversations use, by how many do.
inline constexpr Kind first_shared_kind = own_kinds;
/// A request's last block. Some engines store it partly filled, and then it is never used again.
inline constexpr Kind last_block_kind = first_shared_kind + sharing_steps;
inline constexpr Kind kinds = last_block_kind + 1;
/// A block that was stored or protected, and has been in no recorded request since. The policy
/// learns nothing from such blocks.
inline constexpr Kind unclassified = kinds;

/// Names one value of `Request::reuse` in one cache that gives hints, since each caller is judged
/// separately.
using HintId = std::uint8_t;
inline constexpr HintId no_hint = 0;
/// How many ids there are, with `no_hint`: enough for all three values in 16 caches.
inline constexpr HintId hint_ids = 1 + 3 * 16;

/// A block is shared once it has had this many uses more than the conversation has had turns.
inline constexpr unsigned shared_from_uses = 8;

/// The kind of a conversation's block, when `turn` earlier requests led to this request and it
/// added `added_blocks` to them.
constexpr Kind own_kind(unsigned turn, std::size_t added_blocks) {
  const auto turn_step = std::min<std::size_t>(std::bit_width(turn), turn_steps - 1);
  const auto growth_step =
      std::min<std::size_t>(std::bit_width(added_blocks / 4), growth_steps - 1);
  return static_cast<Kind>(turn_step * growth_steps + growth_step);
}
/// The kind of the blocks that a request added after it diverged from an earlier request, as
/// opposed to extending that request.
constexpr Kind branch_kind(std::size_t added_blocks) {
  return static_cast<Kind>(turn_steps * growth_steps + own_kind(0, added_blocks));
}
constexpr std::size_t turn_step_of(Kind own) {
  return own / growth_steps;
}
constexpr std::size_t growth_step_of(Kind own) {
  return own % growth_steps;
}

constexpr Kind shared_kind(unsigned uses) {
  const auto step =
      std::min<std::size_t>(std::bit_width(uses / shared_from_uses) / 2, sharing_steps - 1);
  return static_cast<Kind>(first_shared_kind + step);
}

}  // namespace kvactor::core::adaptive
