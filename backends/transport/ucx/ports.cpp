#include "backends/transport/ucx/ports.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include "backends/file/posix_file.hpp"

namespace kvactor::backends::ucx {
namespace {

std::string first_line_of(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::vector<std::string> sorted_names_in(const std::string& folder) {
  std::vector<std::string> names = names_in(folder);
  std::ranges::sort(names);
  return names;
}

/// A container sees all the host's devices in /sys, and only those that it was given in /dev.
std::string defect_of_device(const std::string& root, const std::string& device) {
  const std::string folder = root + "/sys/class/infiniband_verbs";
  for (const std::string& name : names_in(folder)) {
    if (first_line_of(fmt::format("{}/{}/ibdev", folder, name)) != device) continue;
    const std::string file = "/dev/infiniband/" + name;
    if (access((root + file).c_str(), R_OK | W_OK) == 0) return {};
    return fmt::format("needs {}, which this process cannot open", file);
  }
  return "needs the kernel module ib_uverbs";
}

/// As in "4: ACTIVE". Empty if it cannot be read.
std::string state_of(const std::string& port, const std::string& root) {
  const std::size_t colon = port.rfind(':');
  return first_line_of(fmt::format("{}/sys/class/infiniband/{}/ports/{}/state", root,
                                   port.substr(0, colon), port.substr(colon + 1)));
}

bool is_down(const std::string& state) {
  return !state.empty() && !state.ends_with(" ACTIVE");
}

}  // namespace

PortMonitor::PortMonitor(std::vector<std::string> ports, std::string root)
    : ports_(std::move(ports)), root_(std::move(root)) {
  std::erase_if(ports_, [&](const std::string& port) { return state_of(port, root_).empty(); });
}

Status PortMonitor::check() const {
  for (const std::string& port : ports_) {
    const std::string state = state_of(port, root_);
    if (state.empty()) return {Code::unreachable, port + " is gone, or its state cannot be read"};
    if (is_down(state)) return {Code::unreachable, port + " is down"};
  }
  return {};
}

Hardware find_hardware(const std::string& root) {
  Hardware found{{}, sorted_names_in(root + "/sys/class/net")};
  for (const std::string& device : sorted_names_in(root + "/sys/class/infiniband")) {
    const std::string folder = fmt::format("{}/sys/class/infiniband/{}", root, device);
    for (const std::string& number : sorted_names_in(folder + "/ports")) {
      const std::string at = fmt::format("{}/ports/{}", folder, number);
      Port port{fmt::format("{}:{}", device, number), names_in(folder + "/device/net"),
                defect_of_device(root, device)};
      port.aliases.push_back(device);
      // This is the bond, where there is one.
      port.aliases.push_back(first_line_of(at + "/gid_attrs/ndevs/0"));
      if (is_down(state_of(port.name, root))) port.defect = "is down";
      found.ports.push_back(std::move(port));
    }
  }
  return found;
}

}  // namespace kvactor::backends::ucx
