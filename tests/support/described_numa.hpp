#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/devices/numa.hpp"

namespace kvactor::test {

/// A host's NUMA topology as a test describes it. It moves no page, and records what it is asked.
class DescribedNuma final : public core::Numa {
 public:
  using Devices = std::map<std::string, core::NumaNode>;

  explicit DescribedNuma(std::vector<core::NumaNode> nodes, Devices devices = {})
      : nodes_(std::move(nodes)), devices_(std::move(devices)) {}

  [[nodiscard]] const std::vector<core::NumaNode>& nodes() const override { return nodes_; }

  [[nodiscard]] std::optional<core::NumaNode> node_of(std::string_view pci_address) const override {
    const auto found = devices_.find(std::string(pci_address));
    return found == devices_.end() ? std::nullopt : std::optional(found->second);
  }

  void prefer(std::span<std::byte> pages, core::NumaNode node) override {
    const std::lock_guard lock(mutex_);
    placed_.emplace_back(pages, node);
  }

  /// The memory that has been put on this node.
  [[nodiscard]] std::vector<std::span<std::byte>> ranges_on(core::NumaNode node) const {
    const std::lock_guard lock(mutex_);
    std::vector<std::span<std::byte>> ranges;
    for (const auto& [pages, its_node] : placed_) {
      if (its_node == node) ranges.push_back(pages);
    }
    return ranges;
  }

  [[nodiscard]] std::size_t bytes_on(core::NumaNode node) const {
    std::size_t size_bytes = 0;
    for (const std::span<std::byte> pages : ranges_on(node)) size_bytes += pages.size();
    return size_bytes;
  }

 private:
  const std::vector<core::NumaNode> nodes_;
  const Devices devices_;
  mutable std::mutex mutex_;
  std::vector<std::pair<std::span<std::byte>, core::NumaNode>> placed_;
};

}  // namespace kvactor::test
