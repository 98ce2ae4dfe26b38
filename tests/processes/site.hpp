#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "backends/tls/credential.hpp"
#include "kvactor/config.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/etcd.hpp"

namespace kvactor::test {

/// `timeouts.peer`, where a test waits for a silent node to be dropped.
inline constexpr Duration short_silence = std::chrono::seconds(2);
inline constexpr Duration long_silence = std::chrono::seconds(30);

/// The folders, the credential and the leader's port of one cluster, and its nodes' configurations.
class Site {
 public:
  explicit Site(Duration silence = long_silence) : silence_(silence) {
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
    REQUIRE(backends::net::write_new_credential(path("credential.pem")).ok());
    // The port stays taken between one leader and the next, and each of them can listen on it.
    const int yes = 1;
    REQUIRE(setsockopt(port_.descriptor(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0);
  }
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  /// A node of a cluster that has only one host.
  [[nodiscard]] Config neighbour() const { return on_host(0); }

  /// Nodes with different numbers for `host` share no memory.
  [[nodiscard]] Config member(int host) const {
    Config config = on_network(host);
    config.cluster.leader = port_.address();
    return config;
  }
  [[nodiscard]] Config leader() const {
    Config config = member(0);
    config.cluster.listen = port_.address();
    return config;
  }
  [[nodiscard]] Config candidate(int host, const Etcd& etcd) const {
    Config config = on_network(host);
    config.cluster.etcd = {etcd.address()};
    return config;
  }

  [[nodiscard]] Config with_disk(Config config) const {
    config.disk = {.path = path("disk"), .size = 256_MiB};
    return config;
  }

  [[nodiscard]] const LoopbackPort& port() const { return port_; }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ + '/' + name; }

 private:
  [[nodiscard]] Config on_host(int host) const {
    constexpr Duration ample = std::chrono::seconds(20);
    return {
        .memory = {.size = 32_MiB},
        .timeouts = {.match = ample, .load = ample, .save = ample, .peer = silence_, .join = ample},
        .cluster = {.name = "test", .folder = path("host" + std::to_string(host))}};
  }

  [[nodiscard]] Config on_network(int host) const {
    Config config = on_host(host);
    config.cluster.listen = "127.0.0.1:0";
    config.cluster.credential = path("credential.pem");
    return config;
  }

  Duration silence_;
  std::string folder_ = std::filesystem::temp_directory_path() / "kvactor-site-XXXXXX";
  LoopbackPort port_;
};

/// It keeps no copy of what it loads, so every hit comes from another node.
inline Config without_pool(Config config) {
  config.memory.size = 0;
  config.cluster.staging = 32_MiB;
  return config;
}

inline Config with_room_for(std::uint64_t blocks, Config config) {
  config.memory.max_blocks = blocks;
  return config;
}

}  // namespace kvactor::test
