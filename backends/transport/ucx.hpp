#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "backends/transport/stream_upgrade.hpp"
#include "core/devices/host.hpp"

namespace kvactor::backends {

struct UcxSettings {
  /// The backend's parameters of these names. Empty if they are not given.
  std::string device_list;
  std::string engine_config;
  /// The memory that streams lend, or null.
  std::shared_ptr<core::PoolMemory> pool;
  std::function<void(const std::string&)> warn;
};

/// Moves streams to RDMA, through UCX.
class Rdma : public net::StreamUpgrade {
 public:
  /// The transports and ports in use, as in "rc_mlx5/mlx5_0:1". If it is empty, RDMA is not used,
  /// `obstacle` says why, and `run` need not be called.
  [[nodiscard]] virtual std::string transports() const = 0;
  /// Whether `ulimit -l` would let a pool of this size be registered.
  virtual Status check_pool(std::size_t size_bytes) const = 0;
  /// Drives UCX until `stop`. It needs a thread of its own.
  virtual void run() = 0;
};

/// Loads UCX if this host has an active RDMA port, and registers the pool. Only a wrong setting is
/// a failure. Whatever else keeps RDMA from working becomes the result's `obstacle`.
Result<std::shared_ptr<Rdma>> start_rdma(const UcxSettings& settings);

}  // namespace kvactor::backends
