#pragma once

#include <string>
#include <string_view>

#include "kvactor/result.hpp"

// From bytes to text that a parser may be given.

namespace kvactor::config {

/// Reads a file or a pipe, but only a little past `max_document_bytes`, so that an endless one
/// ends.
Result<std::string> read_file(const std::string& path);

/// `bytes` without a byte order mark. Fails, naming `source`, if they are too many or not UTF-8.
Result<std::string_view> as_text(std::string_view bytes, std::string_view source);

bool is_utf8(std::string_view bytes);

}  // namespace kvactor::config
