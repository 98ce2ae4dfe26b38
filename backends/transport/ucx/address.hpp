#pragma once

#include <optional>
#include <string>
#include <string_view>

// A worker's address as text. UCX reads an address without knowing its length, so the text ends in
// a check value, which keeps a damaged one away from it.

namespace kvactor::backends::ucx {

std::string encode_address(std::string_view bytes);
std::optional<std::string> decode_address(std::string_view text);

}  // namespace kvactor::backends::ucx
