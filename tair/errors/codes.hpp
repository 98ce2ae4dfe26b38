#pragma once

#include "kv_cache_manager/client/include/common.h"
#include "kvactor/result.hpp"

// A `Status` in tair/ may have any of Tair's codes. These are the ones that the native API lacks.

namespace kvactor::tair::codes {

inline constexpr Code unsupported{kv_cache_manager::ER_SERVICE_UNSUPPORTED};
inline constexpr Code invalid_request{kv_cache_manager::ER_SERVICE_INVALID_ARGUMENT};
inline constexpr Code duplicate{kv_cache_manager::ER_SERVICE_DUPLICATE_ENTITY};
inline constexpr Code no_instance{kv_cache_manager::ER_SERVICE_INSTANCE_NOT_EXIST};
inline constexpr Code no_storage{kv_cache_manager::ER_GETSDK_ERROR};

}  // namespace kvactor::tair::codes
