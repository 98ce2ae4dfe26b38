#pragma once

#include <cstdint>
#include <map>

#include "core/cluster/node.hpp"

namespace kvactor::core::cluster {

/// How much of a pool other nodes may keep pinned: a quarter each, and half together.
class Credits {
 public:
  explicit Credits(std::uint64_t pool_bytes) : pool_bytes_(pool_bytes) {}

  /// Two fit in a node's share, so that one is prepared while the other is read.
  [[nodiscard]] std::uint64_t loan_bytes() const { return pool_bytes_ / 8; }

  /// A block that is larger than a share is lent alone.
  bool try_take(NodeId node, std::uint64_t size_bytes) {
    const auto own = by_node_.find(node);
    if (own != by_node_.end() && own->second + size_bytes > pool_bytes_ / 4) return false;
    if (total_bytes_ != 0 && total_bytes_ + size_bytes > pool_bytes_ / 2) return false;
    by_node_[node] += size_bytes;
    total_bytes_ += size_bytes;
    return true;
  }

  void give_back(NodeId node, std::uint64_t size_bytes) {
    total_bytes_ -= size_bytes;
    if ((by_node_[node] -= size_bytes) == 0) by_node_.erase(node);
  }

 private:
  std::uint64_t pool_bytes_;
  std::uint64_t total_bytes_ = 0;
  std::map<NodeId, std::uint64_t> by_node_;
};

}  // namespace kvactor::core::cluster
