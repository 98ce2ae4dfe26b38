#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvactor {

/// A share of every block that is written and loaded on its own, such as one rank's.
struct Part {
  std::string name{};
  std::uint64_t size_bytes = 0;
  /// The part is this many equal layers, end to end. A load reports its progress by layer.
  std::uint32_t layers = 1;
};

/// A name for several parts, for models in which only some blocks carry some parts.
struct Group {
  std::string name{};
  std::vector<std::string> parts{};
};

/// One model deployment. Caches that differ in any field but `groups` never share a block.
/// `model`, `dtype`, `block_tokens` and at least one part are required.
struct CacheSpec {
  std::string model{};
  std::string revision{};
  std::string dtype{};
  /// Whatever else decides what the bytes mean: tensor order, quantisation, parallel sizes.
  std::string layout{};
  std::uint32_t block_tokens = 0;
  std::vector<Part> parts{};
  std::vector<Group> groups{};
};

}  // namespace kvactor
