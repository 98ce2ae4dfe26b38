#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/cluster/devices.hpp"
#include "core/devices/host.hpp"

namespace kvactor::backends {

struct UcxSettings {
  /// The backend's parameters of these names. Empty if they are not given.
  std::string device_list;
  std::string engine_config;
  /// Asked at `start`: the numeric address of the interface to use, or empty for all of them.
  std::function<Result<std::string>()> interface_address;
  /// All memory of parcels is in it.
  std::shared_ptr<core::PoolMemory> pool;
  std::function<void(const std::string&)> warn;
};

/// It loads nothing and opens no socket before `start`. Call it on a thread of the host's.
std::unique_ptr<core::cluster::Fabric> make_ucx_fabric(UcxSettings settings);

}  // namespace kvactor::backends
