#pragma once

#include <string>

#include "core/observe/counters.hpp"
#include "messages/metrics.pb.h"
#include "runtime/config/settings.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::detail {

/// Reads a node's current metrics, without waiting for any actor.
pb::NodeMetrics read_metrics(std::uint64_t node, const config::Settings& settings,
                             core::Counters& counters, const Gate::Usage& queue);

/// Prometheus's text format. With `names_nodes`, each sample has its node as a label.
std::string prometheus_text(const pb::Metrics& metrics, bool names_nodes);

/// A node's id as it is shown to users.
std::string node_name(std::uint64_t node);

}  // namespace kvactor::detail
