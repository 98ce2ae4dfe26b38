#pragma once

// Numbers and tables for people to read, the same in every locale.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvactor::app {

/// "288,500".
std::string grouped(std::uint64_t count);

/// Three significant digits or all the whole ones, and never an exponent: "0.0123", "9.31", "1234".
std::string rounded(double value);

/// "1.50 GiB".
std::string rounded_size(std::uint64_t size_bytes);

/// "38.2 us", "1.20 ms" or "4.31 s".
std::string rounded_time(double seconds);

using Cells = std::vector<std::string>;

/// Lays the lines out in columns. `alignments` has a '<' or a '>' for each column.
std::string table(std::string_view alignments, const std::vector<Cells>& lines);

}  // namespace kvactor::app
