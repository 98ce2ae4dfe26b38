#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

#include "app/process/scratch_folder.hpp"
#include "core/devices/numa.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/wiring/node.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

/// Starts the nodes of one host on real threads, with timeouts that no slow machine reaches.
class OneHost {
 public:
  /// Null stands for the real topology.
  explicit OneHost(std::shared_ptr<core::Numa> numa = nullptr) : numa_(std::move(numa)) {}

  [[nodiscard]] Runtime keeper(std::uint64_t pool_bytes) const { return start(pool_bytes, true); }
  [[nodiscard]] Runtime engine(std::uint64_t pool_bytes = 0) const {
    return start(pool_bytes, false);
  }

 private:
  [[nodiscard]] Runtime start(std::uint64_t pool_bytes, bool is_keeper) const {
    constexpr std::chrono::minutes limit{2};
    Result<config::Settings> settings =
        config::resolve({.memory = {.size = pool_bytes},
                         .timeouts = {limit, limit, limit, limit, limit, limit},
                         .cluster = {.name = "gpu", .folder = folder_.path()}});
    REQUIRE(settings.ok());
    settings->cluster.is_keeper = is_keeper;
    detail::StandIns stand_ins;
    stand_ins.numa = numa_;
    auto node = detail::Node::start(*settings, std::move(stand_ins));
    REQUIRE(node.ok());
    return Runtime(std::move(*node));
  }

  app::ScratchFolder folder_{std::filesystem::temp_directory_path()};
  std::shared_ptr<core::Numa> numa_;
};

}  // namespace kvactor::test
