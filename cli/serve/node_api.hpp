#pragma once

#include "app/http/message.hpp"

namespace kvactor::detail {
class Node;
}

namespace kvactor::cli::http {

/// Answers `/metrics`, `/healthz` and `/readyz`, and hands other paths to `rest`, which keeps the
/// node alive.
Handler make_node_api(detail::Node& node, Handler rest);

}  // namespace kvactor::cli::http
