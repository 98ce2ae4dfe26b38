#include "runtime/config/text.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace kvactor::config {
namespace {

// Longer than any key or sensible value. It bounds the size of a message and the cost of a hint.
constexpr std::size_t longest_excerpt = 80;

std::string shift_letters(std::string_view text, char from, char to) {
  std::string shifted(text);
  for (char& c : shifted) {
    if (c >= from && c < from + 26) c = static_cast<char>(c - from + to);
  }
  return shifted;
}

bool continues_a_character(char c) {
  return (static_cast<unsigned char>(c) & 0xC0U) == 0x80U;
}

}  // namespace

Status invalid(std::string message) {
  return {Code::invalid_config, std::move(message)};
}

Status within(std::string_view context, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, status.message())};
}

std::string to_lower(std::string_view text) {
  return shift_letters(text, 'A', 'a');
}

std::string to_upper(std::string_view text) {
  return shift_letters(text, 'a', 'A');
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const auto first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start < text.size();) {
    const auto end = std::min(text.find(',', start), text.size());
    const auto item = trim(text.substr(start, end - start));
    if (!item.empty()) items.emplace_back(item);
    start = end + 1;
  }
  return items;
}

std::string excerpt(std::string_view text) {
  auto kept = std::min(text.size(), longest_excerpt);
  while (kept > 0 && kept < text.size() && continues_a_character(text[kept])) --kept;
  std::string shown = "\"";
  for (const char c : text.substr(0, kept)) {
    const auto byte = static_cast<unsigned char>(c);
    shown += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown + (kept < text.size() ? "...\"" : "\"");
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
