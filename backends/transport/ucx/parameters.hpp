#pragma once

#include <map>
#include <string>

#include "backends/transport/ucx.hpp"

namespace kvactor::backends::ucx {

/// Values for UCX's configuration, by their names without "UCX_".
struct Parameters {
  using Values = std::map<std::string, std::string>;

  /// This device's own, which a version of UCX may not know.
  Values defaults;
  /// From `engine_config`. No name is in both.
  Values given;
};

/// The host's environment overrides the defaults, and `engine_config` overrides both. UCX has no
/// authentication, so UCX_NET_DEVICES also yields to `device_list` and to a loopback address.
Result<Parameters> choose_parameters(const UcxSettings& settings);

}  // namespace kvactor::backends::ucx
