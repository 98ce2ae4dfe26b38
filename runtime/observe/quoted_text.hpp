#pragma once

#include <string>
#include <string_view>

#include <absl/strings/str_replace.h>

#include "core/observe/log.hpp"

namespace kvactor::detail {

/// Quotes untrusted text, in a form that both JSON and Prometheus accept.
inline std::string quoted_text(std::string_view text) {
  return '"' + absl::StrReplaceAll(core::printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

}  // namespace kvactor::detail
