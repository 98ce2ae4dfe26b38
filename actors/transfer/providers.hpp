#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/transfer/provider.hpp"

namespace kvactor::actors {

class Transfer;

/// Makes a source or a sink for some blocks of a transfer, or returns null if it has no part in
/// that transfer. Both arguments outlive the result.
using MakeProvider = std::function<std::unique_ptr<core::Provider>(Transfer&, core::Assignment&)>;

/// The sources of a cache or its sinks, in the order in which they are asked.
using Providers = std::vector<MakeProvider>;

}  // namespace kvactor::actors
