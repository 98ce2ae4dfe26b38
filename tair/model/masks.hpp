#pragma once

#include <algorithm>
#include <cstddef>
#include <variant>

#include "kv_cache_manager/client/include/common.h"

namespace kvactor::tair {

inline bool is_set(const kv_cache_manager::BlockMask& mask, std::size_t block) {
  const auto* flags = std::get_if<kv_cache_manager::BlockMaskVector>(&mask);
  if (flags == nullptr) return block < std::get<kv_cache_manager::BlockMaskOffset>(mask);
  return block < flags->size() && (*flags)[block];
}

/// Whether the mask has a flag for each block, or an offset within them.
inline bool fits(const kv_cache_manager::BlockMask& mask, std::size_t blocks) {
  const auto* flags = std::get_if<kv_cache_manager::BlockMaskVector>(&mask);
  return flags != nullptr ? flags->size() == blocks
                          : std::get<kv_cache_manager::BlockMaskOffset>(mask) <= blocks;
}

/// Returns an offset if the set flags are a prefix, and otherwise the flags.
inline kv_cache_manager::BlockMask shortest_mask(kv_cache_manager::BlockMaskVector flags) {
  const auto first_unset = std::find(flags.begin(), flags.end(), false);
  if (std::find(first_unset, flags.end(), true) != flags.end()) return flags;
  return static_cast<kv_cache_manager::BlockMaskOffset>(first_unset - flags.begin());
}

}  // namespace kvactor::tair
