#pragma once

#include <string>
#include <string_view>

#include "core/link/streams.hpp"

namespace kvactor::detail {

/// The fastest path that a node allows for blocks between hosts. A link takes the slower of its two
/// ends' paths.
struct BlockPath {
  core::link::Path path = core::link::Path::tls;
  /// On plain TCP: why RDMA is not used.
  std::string rdma_obstacle{};
};

/// What has become of a block's worth of bytes that was sent to another node and back.
struct LinkProbe {
  /// A failure names the address.
  Status status{};
  core::link::Path path = core::link::Path::tls;
  std::string address{};
};

constexpr std::string_view in_words(core::link::Path path) {
  using enum core::link::Path;
  if (path == tls) return "TLS";
  return path == tcp ? "plain TCP" : "RDMA";
}

/// The path, and what stands between it and a faster one.
inline std::string in_words(const BlockPath& own) {
  using enum core::link::Path;
  const std::string name(in_words(own.path));
  if (own.path == tls) return name + " (cluster.network = \"trusted\" is faster)";
  return own.path == tcp ? name + " (no RDMA: " + own.rdma_obstacle + ")" : name;
}

}  // namespace kvactor::detail
