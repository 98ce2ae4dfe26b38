#pragma once

// What a benchmark prints on stdout.

#include <span>
#include <string>
#include <string_view>

#include "bench/harness/row.hpp"

namespace kvactor::bench {

std::string report_text(double scale, std::span<const Row> rows);
std::string report_json(std::string_view name, double scale, std::span<const Row> rows);

}  // namespace kvactor::bench
