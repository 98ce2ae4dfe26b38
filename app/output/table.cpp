#include "app/output/table.hpp"

#include <algorithm>

namespace kvactor::app {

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
