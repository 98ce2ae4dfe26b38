#include "runtime/config/text.hpp"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <utf8cpp/utf8.h>

#include "core/observe/log.hpp"
#include "runtime/config/secrets.hpp"

namespace kvactor::config {

// Longer than any key or sensible value. It bounds the size of a message and the cost of a hint.
constexpr std::size_t longest_excerpt = 80;

Status invalid(std::string message) {
  return {Code::invalid_config, std::move(message)};
}

Status within(std::string_view context, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, status.message())};
}

std::string to_lower(std::string_view text) {
  return absl::AsciiStrToLower({text.data(), text.size()});
}

std::string to_upper(std::string_view text) {
  return absl::AsciiStrToUpper({text.data(), text.size()});
}

std::string_view trim(std::string_view text) {
  const auto trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  return {trimmed.data(), trimmed.size()};
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (const auto item : absl::StrSplit(std::string(text), ',', absl::SkipWhitespace())) {
    items.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return items;
}

bool is_listed(std::string_view item, std::string_view comma_separated) {
  return std::ranges::count(split_list(comma_separated), item) > 0;
}

std::string excerpt(std::string_view whole) {
  const std::string shown = without_secrets(whole);
  const std::string_view text = shown;
  if (text.size() <= longest_excerpt) return fmt::format("\"{}\"", core::printable(text));
  const auto cut = utf8::find_invalid(text.begin(), text.begin() + longest_excerpt);
  return fmt::format("\"{}...\"", core::printable({text.begin(), cut}));
}

std::size_t edit_distance(std::string_view typed, std::string_view known) {
  const auto a = to_lower(typed.substr(0, longest_excerpt));
  const auto b = to_lower(known);
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t differs = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + differs});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

std::string nearest(std::string_view typed, std::span<const std::string> candidates) {
  return *std::ranges::min_element(
      candidates, {}, [typed](const std::string& known) { return edit_distance(typed, known); });
}

}  // namespace kvactor::config
