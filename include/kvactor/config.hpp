#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kvactor/units.hpp"

namespace kvactor {

/// The caller's layer of configuration. A field that is not set overrides nothing.
struct Config {
  struct Memory {
    std::optional<std::uint64_t> size{};
    std::optional<std::uint64_t> max_blocks{};
    std::optional<std::string> policy{};
  };
  struct Timeouts {
    std::optional<Duration> match{};
    std::optional<Duration> load{};
    std::optional<Duration> save{};
  };
  struct Limits {
    std::optional<std::uint64_t> queued_operations{};
    std::optional<std::uint64_t> queued_bytes{};
  };
  struct Copy {
    std::optional<std::uint32_t> lanes{};
  };

  std::optional<std::string> file{};
  Memory memory{};
  Timeouts timeouts{};
  Limits limits{};
  Copy copy{};
};

}  // namespace kvactor
