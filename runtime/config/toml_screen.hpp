#pragma once

#include <string_view>

#include "kvactor/result.hpp"

namespace kvactor::config {

/// Refuses text that toml++ cannot safely be given. It puts no limit on the parts of a dotted key,
/// and then frees the tables by recursion. Its test for white space has undefined behaviour on most
/// letters outside ASCII, which TOML allows only in strings and comments anyway.
Status screen_toml(std::string_view text, std::string_view source);

}  // namespace kvactor::config
