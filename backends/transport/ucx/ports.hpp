#pragma once

#include <string>
#include <vector>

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

/// Whether the port of this name exists and is not active.
bool is_down(const std::string& port, const std::string& root = "");

}  // namespace kvactor::backends::ucx
