#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace kvactor::app {

using Json = nlohmann::ordered_json;

/// Prints JSON as one line. Invalid UTF-8, which a path may have, becomes U+FFFD.
inline std::string json_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kvactor::app
