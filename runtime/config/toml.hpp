#pragma once

#include <string>
#include <string_view>

#include "kvactor/result.hpp"
#include "runtime/config/node.hpp"

namespace kvactor::config {

/// Fails, naming `source` and the line, on bad syntax or a passed limit.
Result<Node> parse_toml(std::string_view bytes, std::string_view source);

/// The root holds only tables, and no list holds one. No text has a control character.
std::string print_toml(const Node& root);

}  // namespace kvactor::config
