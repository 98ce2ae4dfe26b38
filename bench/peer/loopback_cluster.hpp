#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <string>
#include <utility>

#include "app/engine/checked.hpp"
#include "app/process/loopback.hpp"
#include "app/process/scratch_folder.hpp"
#include "backends/tls/credential.hpp"
#include "kvactor/config.hpp"

namespace kvactor::bench {

/// Configures the nodes of one private cluster, of which the first leads. It must outlive them.
class LoopbackCluster {
 public:
  /// `network` is the `cluster.network` of its hosts.
  explicit LoopbackCluster(std::string network = "untrusted") : network_(std::move(network)) {}

  /// A node on the one host of a cluster that has only neighbours.
  [[nodiscard]] Config neighbour(std::uint64_t pool_bytes) const {
    // A machine that is busy must not make nodes drop each other.
    constexpr std::chrono::seconds timeout{60};
    return {.memory = {.size = pool_bytes},
            .timeouts = {.peer = timeout, .join = timeout},
            .cluster = {.name = "bench", .folder = folder_.path()}};
  }

  /// A node with a folder of its own, which makes it another host to all others.
  Config host(std::uint64_t pool_bytes) {
    const std::string credential = folder_.path() / "cluster.pem";
    const bool leads = hosts_.empty();
    if (leads) {
      app::require(backends::net::write_new_credential(credential), "making a credential");
      leader_ = "127.0.0.1:" + std::to_string(app::free_loopback_port());
    }
    Config config = neighbour(pool_bytes);
    config.cluster.folder = hosts_.emplace_back(std::filesystem::temp_directory_path()).path();
    config.cluster.listen = leads ? leader_ : "127.0.0.1:0";
    config.cluster.leader = leader_;
    config.cluster.credential = credential;
    config.cluster.network = network_;
    return config;
  }

 private:
  std::string network_;
  app::ScratchFolder folder_{std::filesystem::temp_directory_path()};
  std::deque<app::ScratchFolder> hosts_;
  std::string leader_;
};

}  // namespace kvactor::bench
