#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "kvactor/result.hpp"

// The string handling behind reading and error messages. None of it depends on the host's locale.

namespace kvactor::config {

/// An `invalid_config` failure, with a plain or a formatted message.
Status invalid(std::string message);
template <class First, class... Rest>
Status invalid(fmt::format_string<const First&, const Rest&...> format, const First& first,
               const Rest&... rest) {
  return invalid(fmt::format(format, first, rest...));
}

/// `status` with `context` and a colon before its message, if it is a failure.
Status within(std::string_view context, const Status& status);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string_view trim(std::string_view text);

/// The trimmed items of a comma-separated list, without the empty ones.
std::vector<std::string> split_list(std::string_view text);
bool is_listed(std::string_view item, std::string_view comma_separated);

/// Anybody's text made fit for a message: in quotes, on one line, without secrets, and cut short if
/// it is long.
std::string excerpt(std::string_view whole);

/// Edits that turn one word into the other, ignoring case. Swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view typed, std::string_view known);

/// The first of the closest candidates, of which there is at least one.
std::string nearest(std::string_view typed, std::span<const std::string> candidates);

}  // namespace kvactor::config
