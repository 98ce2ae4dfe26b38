#pragma once

#include <memory>

#include "app/http/message.hpp"
#include "tair/meta/manager_link.hpp"

namespace kvactor::tair {

/// Answers `POST /api/METHOD` for the eight methods of Tair's meta service. On a node that does not
/// lead, they go to the leader.
app::http::Handler make_http_api(std::shared_ptr<ManagerLink> link);

}  // namespace kvactor::tair
