#pragma once

#include <string>
#include <string_view>

#include "kvactor/log.hpp"

// The process's log. Any thread may call it, in a forked child and during exit too.

namespace kvactor::core {

bool is_logged(LogLevel level) noexcept;
void log(LogLevel level, std::string_view message, const Labels* labels = nullptr) noexcept;

/// Makes untrusted text safe for a terminal: control characters, marks that reorder text, and bytes
/// that are not UTF-8 become `\xNN`.
std::string printable(std::string_view text);

}  // namespace kvactor::core
