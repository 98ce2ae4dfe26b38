#pragma once

#include <string>
#include <string_view>

#include <absl/strings/str_replace.h>

#include "core/observe/log.hpp"

namespace kvactor::detail {

/// Anybody's text in quotes, as both JSON and Prometheus read it.
inline std::string quoted_text(std::string_view text) {
  return '"' + absl::StrReplaceAll(core::printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

}  // namespace kvactor::detail
