#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace kvactor::cli {

/// Prints JSON as one line. Invalid UTF-8, which a path may have, becomes U+FFFD.
inline std::string json_line(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace kvactor::cli
