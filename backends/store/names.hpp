#pragma once

#include <string_view>

namespace kvactor::backends::store {

/// Whether a bucket's object or folder can have this name. A listing leaves all others out.
constexpr bool is_object_name(std::string_view name) {
  return name.find_first_not_of('.') != std::string_view::npos &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string_view::npos;
}

}  // namespace kvactor::backends::store
