#pragma once

#include "app/http/message.hpp"

namespace kvactor::detail {
class Node;
}

namespace kvactor::cli {

/// Answers `/metrics`, `/healthz` and `/readyz`, and hands other paths to `rest`. The node must
/// outlive the handler.
app::http::Handler make_node_api(detail::Node& node, app::http::Handler rest);

}  // namespace kvactor::cli
