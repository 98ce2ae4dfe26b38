#pragma once

#include <memory>

#include "backends/transport/ucx.hpp"
#include "backends/transport/ucx/parameters.hpp"

namespace kvactor::backends::ucx {

/// `start_rdma`, for parameters that have been chosen.
Result<std::shared_ptr<Rdma>> start_with(const Result<Parameters>& parameters,
                                         const UcxSettings& settings);

}  // namespace kvactor::backends::ucx
