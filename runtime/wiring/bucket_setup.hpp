#pragma once

#include <memory>

#include "core/store/bucket.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {

/// Requires `store.url`. It reads the AWS variables and files, and does not touch the store.
Result<std::shared_ptr<core::store::Bucket>> open_bucket(const config::Settings& settings);

}  // namespace kvactor::detail
