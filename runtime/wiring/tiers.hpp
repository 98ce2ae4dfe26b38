#pragma once

#include <optional>

#include "actors/sources/gds/direct.hpp"
#include "actors/transfer/route.hpp"

namespace kvactor::detail {

/// Gives a cache's route its sources and its sinks. This is where a new tier joins loads.
/// "Adding a tier" in docs/architecture.md lists what else it needs.
/// `extra_sources` are a test's, and are asked last.
void add_sources_and_sinks(actors::Route& route, const std::optional<actors::Gds>& gds,
                           const actors::Providers& extra_sources);

}  // namespace kvactor::detail
