#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvactor::app {

using Cells = std::vector<std::string>;

/// Lines in columns. `alignments` has '<' or '>' for each.
std::string table(std::string_view alignments, const std::vector<Cells>& lines);

}  // namespace kvactor::app
