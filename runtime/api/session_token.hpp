#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include "core/cluster/node.hpp"
#include "core/model/item.hpp"

namespace kvactor::detail {

/// Names a write session throughout a cluster.
struct SessionToken {
  core::cluster::NodeId node = 0;
  core::WriteId write = 0;
  /// Half of the digest of the cache's identity.
  std::uint64_t cache = 0;

  [[nodiscard]] std::string text() const {
    return fmt::format("{:016x}{:016x}{:016x}", node, write, cache);
  }

  static std::optional<SessionToken> parse(std::string_view text) {
    constexpr std::size_t digits = 16;
    std::array<std::uint64_t, 3> numbers{};
    if (text.size() != numbers.size() * digits) return std::nullopt;
    for (std::uint64_t& number : numbers) {
      const char* const end = text.data() + digits;
      if (std::from_chars(text.data(), end, number, 16).ptr != end) return std::nullopt;
      text.remove_prefix(digits);
    }
    return SessionToken{numbers[0], numbers[1], numbers[2]};
  }
};

}  // namespace kvactor::detail
