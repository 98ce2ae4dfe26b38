#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "kvactor/units.hpp"

namespace kvactor::core {

// Limits on what callers may ask for. A call past one fails, with a message that names the limit.

inline constexpr std::size_t max_keys = 1'048'576;
inline constexpr std::size_t max_segments = 16'777'216;
inline constexpr std::uint64_t max_part_bytes = 1_GiB;
inline constexpr std::size_t max_parts = 1024;
inline constexpr std::size_t max_groups = 1024;
inline constexpr std::uint32_t max_layers = 4096;
inline constexpr std::size_t max_caches = 4096;
/// The folders in one `disk.path`.
inline constexpr std::size_t max_disks = 64;
/// The most caches that a node opens for other nodes. It keeps the rest for its own callers.
inline constexpr std::size_t max_offered_caches = max_caches / 2;
/// The longest name or trace id, since every message of an operation may carry them.
inline constexpr std::size_t max_text_bytes = 4096;
/// The text of a spec is cut to this for other nodes and for the disk. That leaves the model, its
/// revision, dtype and layout whole.
inline constexpr std::size_t max_spec_text_bytes = 8 * max_text_bytes;
/// The most parts that the open write sessions of one cache may reserve together.
inline constexpr std::size_t max_reserved_items = 4 * max_keys;
/// The longest that one call retains blocks for.
inline constexpr Duration max_retention = std::chrono::hours(1);

/// The most spans that a runtime buffers, and the most events that a subscription does.
inline constexpr std::size_t max_buffered = 16 * max_keys;

/// The most links on which a node moves bytes to or from one other node at once.
inline constexpr std::size_t max_links_per_node = 8;
/// A load or a save takes a further link only if that gets at least so much to carry.
inline constexpr std::uint64_t least_link_share_bytes = 16_MiB;

// Limits on the work of one message handler, so that no request waits long behind another.

/// The most items in one message. A longer operation sends several batches, each of whole blocks.
inline constexpr std::size_t batch_items = 16'384;
/// A match of up to this many items is answered on its caller's thread when possible, and so is a
/// load of up to this many bytes. Either takes less time than waking another thread does.
inline constexpr std::size_t short_call_items = 4096;
inline constexpr std::uint64_t small_load_bytes = 64_KiB;
/// The eviction policy is told of this many items of a request's chain. The others age from when
/// they were stored.
inline constexpr std::size_t chain_items = 65'536;

static_assert(batch_items >= max_parts);

}  // namespace kvactor::core
