#pragma once

#include <string>
#include <string_view>

#include "kvactor/result.hpp"
#include "runtime/config/node.hpp"

namespace kvactor::config {

/// Fails, naming `source` and the line, on bad syntax, a key given twice or a passed limit.
Result<Node> parse_json(std::string_view bytes, std::string_view source);

/// One line, without a line end.
std::string print_json(const Node& node);

}  // namespace kvactor::config
