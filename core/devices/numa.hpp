#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace kvactor::core {

/// The kernel's number for a NUMA node.
using NumaNode = std::uint32_t;

/// Places memory on a host that has several NUMA nodes. Other hosts have no such object.
/// Thread-safe.
class Numa {
 public:
  virtual ~Numa() = default;

  /// The nodes that a pool may use, of which there are at least two.
  [[nodiscard]] virtual const std::vector<NumaNode>& nodes() const = 0;
  /// The node of the PCI device at an address such as "0000:3B:00.0", if it is among `nodes`.
  [[nodiscard]] virtual std::optional<NumaNode> node_of(std::string_view pci_address) const = 0;
  /// Puts these pages on a node, as far as that node has room. Pages that exist already are moved,
  /// unless they are pinned or another process uses them. Their bytes do not change.
  virtual void prefer(std::span<std::byte> pages, NumaNode node) = 0;
};

}  // namespace kvactor::core
