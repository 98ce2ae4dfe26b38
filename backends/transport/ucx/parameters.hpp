#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "backends/transport/ucx.hpp"
#include "backends/transport/ucx/ports.hpp"

namespace kvactor::backends::ucx {

/// How UCX is configured.
struct Parameters {
  /// Values by their names without "UCX_".
  using Values = std::map<std::string, std::string>;

  /// The only devices that UCX gets.
  std::vector<std::string> ports;
  /// kvactor's own values, which a version of UCX may not know.
  Values defaults;
  /// The values of `engine_config`. No name is in both.
  Values given;
  /// How often memory is pinned when it is registered. Each RDMA device pins it anew.
  std::size_t pinnings = ports.size();
  /// How many endpoints may be made for one peer. UCX pairs them by a number of 16 bits. When that
  /// has run out, it makes an endpoint of its own for each of the peer's, and never closes it.
  std::uint64_t max_connections = 65535;
};

/// Chooses the usable RDMA ports that `engine_config` or else `device_list` names. Without either,
/// UCX_NET_DEVICES chooses if it names any, and otherwise all are taken. UCX never gets an
/// interface for TCP, because a stranger at its TCP port can read memory and end the process.
///
/// A wrong setting is `invalid_config`. If there is no port to use, the failure says why: it is a
/// `miss` where RDMA was not to be expected, and `unreachable` where ports exist but do not work.
Result<Parameters> choose_parameters(const UcxSettings& settings, const Hardware& hardware);

}  // namespace kvactor::backends::ucx
