#pragma once

#include <optional>

#include "app/http/front_end.hpp"

namespace kvactor::tair {

/// Starts a node with Tair's manager, for `kvactor serve`.
app::FrontEnd start_front_end(const config::Settings& settings,
                              const std::optional<app::FileStorage>& files);

}  // namespace kvactor::tair
