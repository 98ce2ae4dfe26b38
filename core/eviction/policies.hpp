#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "core/eviction/policy.hpp"

namespace kvactor::core {

/// The values of `memory.policy`.
inline constexpr std::array<std::string_view, 2> policy_names{"lru", "adaptive"};

/// Requires one of `policy_names`.
std::unique_ptr<Policy> make_policy(std::string_view name);

}  // namespace kvactor::core
