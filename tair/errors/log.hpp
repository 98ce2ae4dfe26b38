#pragma once

#include <string_view>

#include "kvactor/result.hpp"

namespace kvactor::tair {

/// Tair's calls return only a code, so this logs the cause of a failure: at most ten
/// lines a second for the whole process, and then how many were left out.
void log_failure(std::string_view what, const Status& status) noexcept;

}  // namespace kvactor::tair
