#pragma once

#include <memory>

#include "app/http/message.hpp"
#include "tair/meta/link.hpp"

namespace kvactor::cli::http {

/// Answers `POST /api/METHOD` for the eight methods of Tair's meta service. On a node that does not
/// lead, they go to the leader.
Handler make_tair_api(std::shared_ptr<tair::Link> link);

}  // namespace kvactor::cli::http
