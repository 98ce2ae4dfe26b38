#pragma once

#include <cstdint>
#include <string>

namespace kvactor::core::cluster {

/// Identifies a node. Random, and never 0. A process that starts again is another node.
using NodeId = std::uint64_t;
/// Equal for the nodes that can map each other's pools.
using HostId = std::uint64_t;

/// What the leader knows of a node.
struct Profile {
  NodeId id = 0;
  HostId host = 0;
  /// 0 if the node keeps no blocks.
  std::uint64_t pool_bytes = 0;
  /// A keeper runs no engine, and is there to store the blocks of other nodes.
  bool is_keeper = false;
  /// Where other hosts reach its pool. See `link::Streams::address`.
  std::string address{};
  /// Only the leader and the node itself know this. It is empty for a node without a store.
  std::string store_url{};
};

/// Hashes two numbers, with the same result in every process. Never 0.
constexpr std::uint64_t mix(std::uint64_t first, std::uint64_t second) {
  const auto stir = [](std::uint64_t bits) {
    bits = (bits ^ (bits >> 32U)) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 29U)) * 0xff51afd7ed558ccdU;
    return bits ^ (bits >> 32U);
  };
  return stir(stir(first) + second) | 1U;
}

}  // namespace kvactor::core::cluster
