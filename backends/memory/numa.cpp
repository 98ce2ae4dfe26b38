#include "backends/memory/numa.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <utility>

#include <absl/strings/ascii.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace kvactor::backends {
namespace {

using core::NumaNode;

/// The most that Linux can be built for.
constexpr std::size_t max_numa_nodes = 1024;
using NodeSet = std::bitset<max_numa_nodes>;

/// Parses a list such as "0-3,8".
NodeSet parse_node_list(const std::string& list) {
  NodeSet nodes;
  std::istringstream text(list);
  for (std::size_t first = 0; text >> first; text.ignore()) {
    std::size_t last = first;
    if (text.peek() == '-') text.ignore() >> last;
    for (; first <= last && first < max_numa_nodes; ++first) nodes.set(first);
  }
  return nodes;
}

NodeSet read_node_list(const std::filesystem::path& file) {
  std::string list;
  std::ifstream(file) >> list;
  return parse_node_list(list);
}

/// The nodes of the process's cpuset. A kernel without cpusets allows all.
NodeSet allowed_nodes(const std::filesystem::path& root) {
  constexpr std::string_view label = "Mems_allowed_list:";
  std::ifstream status(root / "proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return parse_node_list(line.substr(label.size()));
  }
  return NodeSet().set();
}

/// A sandbox that refuses this call refuses `mbind` too.
bool has_default_memory_policy() {
  int mode = 0;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) == 0 && mode == MPOL_DEFAULT;
}

class LinuxNuma final : public core::Numa {
 public:
  LinuxNuma(std::filesystem::path root, std::vector<NumaNode> nodes)
      : root_(std::move(root)), nodes_(std::move(nodes)) {}

  [[nodiscard]] const std::vector<NumaNode>& nodes() const override { return nodes_; }

  [[nodiscard]] std::optional<NumaNode> node_of(std::string_view pci_address) const override {
    const std::string device = absl::AsciiStrToLower(std::string(pci_address));
    // The file says -1 if the firmware does not tell.
    int node = -1;
    const bool is_known =
        std::ifstream(root_ / "sys/bus/pci/devices" / device / "numa_node") >> node && node >= 0;
    const auto found = std::ranges::find(nodes_, static_cast<NumaNode>(node));
    return is_known && found != nodes_.end() ? std::optional(*found) : std::nullopt;
  }

  void prefer(std::span<std::byte> pages, NumaNode node) override {
    constexpr std::size_t word_bits = std::numeric_limits<unsigned long>::digits;
    std::array<unsigned long, max_numa_nodes / word_bits> mask{};
    mask.at(node / word_bits) = 1UL << (node % word_bits);
    // The kernel reads one bit less than it is told. A failure leaves the pages where they are,
    // which costs only speed.
    syscall(SYS_mbind, pages.data(), pages.size(), MPOL_PREFERRED, mask.data(), max_numa_nodes + 1,
            MPOL_MF_MOVE);
  }

 private:
  const std::filesystem::path root_;
  const std::vector<NumaNode> nodes_;
};

}  // namespace

std::shared_ptr<core::Numa> find_numa(const std::filesystem::path& root) {
  const std::filesystem::path folder = root / "sys/devices/system/node";
  NodeSet usable = read_node_list(folder / "has_memory");
  if (usable.count() < 2) return nullptr;
  // A node without CPUs is slower memory, such as CXL, or a GPU's own.
  usable &= read_node_list(folder / "has_cpu") & allowed_nodes(root);
  if (usable.count() < 2 || !has_default_memory_policy()) return nullptr;
  std::vector<NumaNode> nodes;
  for (NumaNode node = 0; node < max_numa_nodes; ++node) {
    if (usable[node]) nodes.push_back(node);
  }
  return std::make_shared<LinuxNuma>(root, std::move(nodes));
}

}  // namespace kvactor::backends
