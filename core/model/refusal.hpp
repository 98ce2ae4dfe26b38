#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "kvactor/result.hpp"

namespace kvactor::core {

/// Makes a failed status with a formatted message.
template <class... Args>
Status refuse(Code code, fmt::format_string<Args...> message, Args&&... args) {
  return {code, fmt::format(message, std::forward<Args>(args)...)};
}

inline Status check_limit(std::string_view what, std::uint64_t count, std::uint64_t limit) {
  if (count <= limit) return {};
  return refuse(Code::invalid_argument, "{} {} is past the limit of {}", count, what, limit);
}

}  // namespace kvactor::core
