#pragma once

#include <memory>

#include "backends/store/s3/settings.hpp"
#include "core/store/bucket.hpp"

namespace kvactor::backends::store::s3 {

/// The bucket on S3 or a compatible server. This loads libcurl and reads the AWS files, but sends
/// no request. Looking a host's name up can make a call overrun its limit.
Result<std::shared_ptr<core::store::Bucket>> open_bucket(const Options& options);

}  // namespace kvactor::backends::store::s3
