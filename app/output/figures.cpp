#include "app/output/figures.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

namespace kvactor::app {

std::string grouped(std::uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", grouped(count / 1000), count % 1000);
}

std::string rounded(double value) {
  if (!std::isnormal(value)) return fmt::format("{:g}", value);
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value))));
  return fmt::format("{:.{}f}", value, std::max(0, 2 - magnitude));
}

std::string rounded_size(std::uint64_t size_bytes) {
  std::string text = fmt::format("{} B", size_bytes);
  auto size = static_cast<double>(size_bytes);
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    size /= 1024;
    if (size >= 1) text = fmt::format("{} {}", rounded(size), unit);
  }
  return text;
}

std::string rounded_time(double seconds) {
  if (seconds < 1e-3) return rounded(seconds * 1e6) + " us";
  if (seconds < 1) return rounded(seconds * 1e3) + " ms";
  return rounded(seconds) + " s";
}

std::string table(std::string_view alignments, const std::vector<Cells>& lines) {
  std::vector<std::size_t> widths(alignments.size());
  for (const Cells& cells : lines) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), cells[column].size());
    }
  }
  std::string text;
  for (const Cells& cells : lines) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      const std::string padding(widths[column] - cells[column].size(), ' ');
      text += alignments[column] == '<' ? cells[column] + padding : padding + cells[column];
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace kvactor::app
