#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvactor::app {

using Cells = std::vector<std::string>;

/// Lays the lines out in columns. `alignments` has a '<' or a '>' for each column.
std::string table(std::string_view alignments, const std::vector<Cells>& lines);

}  // namespace kvactor::app
