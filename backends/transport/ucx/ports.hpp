#pragma once

#include <string>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor::backends::ucx {

/// A port of an RDMA device.
struct Port {
  /// UCX's name for it, as in "mlx5_0:1".
  std::string name;
  /// The other names that select it: its device's, and those of its network interfaces.
  std::vector<std::string> aliases;
  /// Why this process cannot use it, as in "is down". Empty if it can.
  std::string defect;
};

/// The network devices of a host, as /sys and /dev show them.
struct Hardware {
  std::vector<Port> ports;
  /// All network interfaces, with RDMA or without.
  std::vector<std::string> interfaces;
};

/// `root` is the folder that has sys and dev in it.
Hardware find_hardware(const std::string& root = "");

/// Tells whether the ports in use are still active.
class PortMonitor {
 public:
  PortMonitor() = default;
  /// Ignores the names that have no state in /sys now, since they are not RDMA ports.
  explicit PortMonitor(std::vector<std::string> ports, std::string root = "");

  /// Fails if a port is down, or its device has been removed. Asking a device can be slow.
  [[nodiscard]] Status check() const;

 private:
  std::vector<std::string> ports_;
  std::string root_;
};

}  // namespace kvactor::backends::ucx
