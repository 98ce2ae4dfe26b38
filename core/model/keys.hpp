#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kvactor/key.hpp"

namespace kvactor::core {

/// A key for each whole block of tokens. This is a stored format: it must never change.
///
///     link(bytes) = the first 16 bytes of SHA-256(bytes)
///     root        = link(0x00, salt)
///     key         = link(0x01, the key before it or the root, its tokens as little-endian int64)
///
/// A key's 16 bytes are `high` and then `low`, big-endian.
std::vector<Key> chain_keys(std::span<const std::int32_t> tokens, std::uint32_t block_tokens,
                            std::string_view salt);
std::vector<Key> chain_keys(std::span<const std::int64_t> tokens, std::uint32_t block_tokens,
                            std::string_view salt);

/// Returns `link(0x02, text)`. This is a stored format too.
Key digest(std::string_view text);

}  // namespace kvactor::core
