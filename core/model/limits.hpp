#pragma once

#include <cstddef>
#include <cstdint>

#include "kvactor/units.hpp"

namespace kvactor::core {

// What callers may ask for. Past one of these, the answer is a refusal that names it.

inline constexpr std::size_t max_keys = 1'048'576;
inline constexpr std::size_t max_segments = 16'777'216;
inline constexpr std::uint64_t max_part_bytes = 1_GiB;
inline constexpr std::size_t max_parts = 1024;
inline constexpr std::size_t max_groups = 1024;
inline constexpr std::uint32_t max_layers = 4096;
inline constexpr std::size_t max_caches = 4096;
/// A node opens only so many for other nodes, and keeps the rest for its own callers.
inline constexpr std::size_t max_offered_caches = max_caches / 2;
/// For names and trace ids, which every message of an operation may carry.
inline constexpr std::size_t max_text_bytes = 4096;
/// For all the open write sessions of one cache together.
inline constexpr std::size_t max_reserved_items = 4 * max_keys;

/// Spans of a runtime, or events of a subscription.
inline constexpr std::size_t max_buffered = 16 * max_keys;

// How much one handler does, so that no request waits long behind another.

/// A longer operation is several messages, each of whole blocks.
inline constexpr std::size_t batch_items = 16'384;
/// A match of up to this many is answered on its caller's thread when it can be.
inline constexpr std::size_t short_match_items = 4096;
/// Eviction hears of this much of a chain. The rest ages from when it was stored.
inline constexpr std::size_t chain_items = 65'536;

static_assert(batch_items >= max_parts);

}  // namespace kvactor::core
