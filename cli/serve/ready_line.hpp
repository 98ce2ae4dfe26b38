#pragma once

// The line that `serve` prints on stdout once it has started.

#include <optional>
#include <string>
#include <string_view>

#include "app/http/front_end.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::cli {

/// What the line reports beside the settings.
struct Ready {
  std::string_view role;
  std::optional<std::string> http;
  std::optional<app::FileStorage> files;
};

std::string ready_text(const Ready& ready, const config::Settings& settings);
std::string ready_json(const Ready& ready, const config::Settings& settings);

}  // namespace kvactor::cli
