#pragma once

#include <optional>

#include "app/http/front_end.hpp"

namespace kvactor::tair {

/// Starts a node with Tair's manager, for `kvactor serve`. Its API answers `POST /api/METHOD` for
/// the eight methods of Tair's meta service. On a node that does not lead, they go to the leader.
app::FrontEnd start_front_end(const config::Settings& settings,
                              const std::optional<app::FileStorage>& files);

}  // namespace kvactor::tair
